// Fuzzes the readers of replies, in every format. The first three bytes choose the format and the options,
// and each of the others a token among those that are allowed.
#include <cstdlib>

#include "core/error.h"
#include "formats/gguf/metadata.h"
#include "formats/json.h"
#include "text/chat/reply_reader.h"
#include "text/chat/script.h"
#include "text/tokenizer/keys.h"

namespace {

using namespace doppio;
using namespace doppio::chat;

// The first sixteen are control tokens. With the last two, <|end|> ends no reply.
constexpr size_t kControlCount = 16;
constexpr const char* kWords[] = {"</s>",
                                  "<think>",
                                  "</think>",
                                  "<tool_call>",
                                  "</tool_call>",
                                  "<|tool_call|>",
                                  "<|tool_call>",
                                  "<|\"|>",
                                  "<|channel|>",
                                  "<|message|>",
                                  "<|end|>",
                                  "<|start|>",
                                  "<|eom|>",
                                  "[TOOL_CALLS]",
                                  "<|python_tag|>",
                                  "</arg_value>",
                                  "</parameter>",
                                  "</atem:parameter>",
                                  "<function_calls>",
                                  "<|tool_call_start|>",
                                  "{\"name\":",
                                  "\"}",
                                  "}}",
                                  "}]",
                                  ">[",
                                  "\":",
                                  "True",
                                  "null",
                                  "assistant",
                                  "[THINK]",
                                  "[/THINK]",
                                  "<|channel>thought",
                                  "<channel|>",
                                  "<|return|>",
                                  "<|call|>"};

const Tool kTools[] = {
    {"f", "", ""},
    {"f.g", "",
     R"({"properties": {"a": {"type": "string"}, "b": {"type": ["integer", "string"], "minimum": 5}}})"},
    {"h", "", R"({"properties": {"c": {"type": "array"}, "d": {"type": "object"}}, "required": ["c"]})"}};

// It has a token for each byte.
tokenizers::Tokenizer make_tokenizer() {
  std::vector<std::string> spellings = {std::begin(kWords), std::end(kWords)};
  Integers types(kControlCount, static_cast<int64_t>(tokenizers::TokenType::kControl));
  types.resize(spellings.size(), static_cast<int64_t>(tokenizers::TokenType::kNormal));
  for (int byte = 0; byte < 256; ++byte) spellings.push_back(text("<0x{:02X}>", byte));
  types.resize(spellings.size(), static_cast<int64_t>(tokenizers::TokenType::kByte));

  gguf::Metadata metadata;
  metadata.set_string(tokenizers::keys::kModel, tokenizers::keys::kSentencePiece);
  metadata.set_strings(tokenizers::keys::kTokens, spellings);
  metadata.set_integers(tokenizers::keys::kTypes, types);
  metadata.set(tokenizers::keys::kScores, Tensor::from(std::vector<float>(spellings.size())));
  metadata.set_integer(tokenizers::keys::kEos, 0);
  return tokenizers::Tokenizer::load(metadata, {});
}

std::shared_ptr<const ReplyRules> make_rules(const tokenizers::Tokenizer& tokenizer, GrammarCache& grammars,
                                             const uint8_t* choices) {
  // The cache tells scripts apart by their addresses, so each format keeps one.
  static std::vector<std::shared_ptr<Script>> scripts(call_formats().size());
  const size_t index = choices[0] % scripts.size();
  if (!scripts[index]) scripts[index] = std::make_shared<Script>("a", tokenizer);
  scripts[index]->conventions = {&reasoning_formats()[choices[1] % reasoning_formats().size()],
                                 &call_formats()[index]};

  const Rendering rendering = {.script = scripts[index],
                               .phase = (choices[2] & 1) != 0 ? Phase::kReasoning : Phase::kOpening,
                               .may_reason = (choices[2] & 2) != 0,
                               .budget = (choices[2] & 4) != 0 ? std::optional(9U) : std::nullopt};
  const ReplyOptions options = {.tools = kTools,
                                .tool_choice = static_cast<ToolChoice>((choices[2] >> 4) % 3)};
  return std::make_shared<const ReplyRules>(rendering, options, grammars, "");
}

int32_t choose_token(std::span<const uint32_t> mask, int32_t wanted, int32_t count) {
  for (int32_t step = 0; step < count; ++step) {
    const int32_t token = (wanted + step) % count;
    if (mask.empty() || (mask[token / 32] >> token % 32 & 1) != 0) return token;
  }
  std::abort();  // A dead end.
}

void expect(bool condition) {
  if (!condition) std::abort();
}

}  // namespace

// Nothing that is allowed may fail, every call is JSON, and a reply that ends has what it owes.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const tokenizers::Tokenizer tokenizer = make_tokenizer();
  static GrammarCache grammars(tokenizer);
  if (size < 3 || size > 300) return 0;

  const std::shared_ptr<const ReplyRules> rules = make_rules(tokenizer, grammars, data);
  std::optional<grammar::Grammar> constraint;
  if ((data[2] & 8) != 0)
    constraint = grammars.find("", grammar::Syntax::kChoices, R"(["\n<a", "{\"name\": 1}"])");
  ReplyReader reader(rules, constraint);

  std::string answer;
  size_t call_count = 0;
  for (const uint8_t choice : std::span(data, size).subspan(3)) {
    const int32_t token = choose_token(reader.allowed(), choice, tokenizer.size());
    const bool has_begun_call = reader.phase() == Phase::kCalls;
    const bool is_end = tokenizer.ends_generation(token);
    ReplyReader::Part part = is_end ? ReplyReader::Part() : reader.read(token);
    if (is_end) reader.finish(part, false);
    answer += part.answer;
    call_count += part.calls.size();
    for (const Call& call : part.calls)
      expect(Json::parse_standard(call.arguments, "a call", size).is_object());
    if (!is_end) continue;

    if (answer.starts_with(' ')) answer.erase(0, 1);
    expect(has_begun_call == (call_count != 0) && (has_begun_call || !rules->needs_call));
    expect(!constraint || (has_begun_call ? answer.empty() : answer == "\n<a" || answer == "{\"name\": 1}"));
    break;
  }
  return 0;
}
