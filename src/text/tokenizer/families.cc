#include "text/tokenizer/families.h"

#include <algorithm>

#include "core/error.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/steps.h"

namespace doppio::tokenizers {
namespace {

using Patterns = std::vector<std::string>;

struct Family {
  std::vector<std::string_view> names;
  Patterns patterns;  // Each isolates its matches in what the one before left.
  bool takes_whole_words = false;
  bool adds_bos = false;
  bool is_composed = false;  // NFC.
};

constexpr const char* kDigit = R"(\p{N})";
constexpr const char* kDigits = R"(\p{N}{1,3})";
constexpr const char* kContraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
constexpr const char* kLead = R"([^\r\n\p{L}\p{N}]?)";
constexpr const char* kSpaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

// The pattern of GPT-4 and its descendants.
std::string plain_words(const char* digits) {
  return text(R"({}|{}\p{{L}}+|{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{})", kContraction, kLead, digits, kSpaces);
}

// The same with single digits, where a word keeps its combining marks.
std::string marked_words() {
  return text(R"({}|{}[\p{{L}}\p{{M}}]+|{}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{})", kContraction, kLead,
              kDigit, kSpaces);
}

// That of GPT-4o and its descendants, which also cuts where a capital follows a small letter.
std::string cased_words(const std::string& ending, const char* digits) {
  constexpr const char* kCapital = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  constexpr const char* kSmall = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  return text(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{5})", kLead, kCapital,
              kSmall, ending, digits, kSpaces);
}

std::vector<Family> families() {
  const std::string gpt2(kGpt2Pattern);
  return {
      {.names = {"gpt-2", "phi-2", "roberta-bpe"}, .patterns = {gpt2}},
      {.names = {"olmo", "mpt", "modern-bert"}, .patterns = {gpt2}, .is_composed = true},
      {.names = {"smollm", "starcoder", "refact", "codeshell"}, .patterns = {kDigit, gpt2}},
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon_e", "lfm2"},
       .patterns = {plain_words(kDigits)},
       .takes_whole_words = true,
       .adds_bos = true},
      {.names = {"dbrx", "smaug-bpe"}, .patterns = {plain_words(kDigits)}},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {plain_words(kDigit)}, .is_composed = true},
      {.names = {"glm4", "glm5"}, .patterns = {plain_words(kDigits)}, .takes_whole_words = true},
      {.names = {"qwen35"}, .patterns = {marked_words()}, .is_composed = true},
      {.names = {"tekken", "pixtral"},
       .patterns = {cased_words("", kDigit)},
       .takes_whole_words = true,
       .adds_bos = true},
      {.names = {"gpt-4o"}, .patterns = {cased_words(text("{}?", kContraction), kDigits)}},
      {.names = {"deepseek-coder"},
       .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)",
                    R"([\x{4E00}-\x{9FA5}\x{800}-\x{4E00}\x{AC00}-\x{D7FF}]+)", kDigit}},
      {.names = {keys::kNoFamily}, .patterns = {R"([\p{P}$+<=>^~|]+)", gpt2, R"(\p{N}+)", "[0-9]{3}"}},
  };
}

std::string describe(const Family& family) {
  std::string steps;
  for (const std::string& pattern : family.patterns) {
    steps +=
        text(R"({{"type":"Split","behavior":"Isolated","pattern":{{"Regex":{}}}}},)", quote_json(pattern));
  }
  return text(R"({{"normalizer":{},"model":{{"ignore_merges":{}}},"pre_tokenizer":{{"type":"Sequence",)"
              R"("pretokenizers":[{}{{"type":"ByteLevel","use_regex":false}}]}}}})",
              family.is_composed ? R"({"type":"NFC"})" : "null", family.takes_whole_words, steps);
}

// Older files and some writers name no family. The place of a token tells the common vocabularies.
std::string_view recognize_family(const std::vector<std::string_view>& tokens) {
  constexpr struct {
    size_t id;
    std::string_view spelling;
    std::string_view family;
  } kLandmarks[] = {{128000, "<|begin_of_text|>", "llama-bpe"},
                    {151643, "<|endoftext|>", "qwen2"},
                    {50256, "<|endoftext|>", "gpt-2"}};
  for (const auto& [id, spelling, family] : kLandmarks) {
    if (id < tokens.size() && tokens[id] == spelling) return family;
  }
  return keys::kNoFamily;
}

Implied imply_byte_level(const gguf::Metadata& metadata,
                         const std::function<void(const std::string&)>& notice) {
  std::string name = metadata.string(keys::kFamily, "");
  if (name.empty() || name == keys::kNoFamily) name = recognize_family(metadata.strings(keys::kTokens));
  if (name == keys::kNoFamily && notice) {
    notice(text("the file does not name its pre-tokeniser ({}); using llama.cpp's default", keys::kFamily));
  }
  for (Family& family : families()) {
    if (std::ranges::count(family.names, name) == 0) continue;
    family.is_composed = metadata.flag(keys::kIsComposed, family.is_composed);
    return {describe(family), family.adds_bos};
  }
  fail(Fault::kUnsupported, "the pre-tokeniser \"{}\" ({}) is not supported", name, keys::kFamily);
}

Implied imply_sentence_piece(const gguf::Metadata& metadata) {
  const bool adds_space = metadata.flag(keys::kAddsSpace, true);
  const bool has_scheme = metadata.has(keys::kPrependScheme);
  // Without a scheme, the space comes before every stretch of text, even one that starts with a space.
  const char* prefix = adds_space && !has_scheme ? R"(,{"type":"Prepend","prepend":" "})" : "";
  const std::string scheme = metadata.string(keys::kPrependScheme, "never");
  return {
      text(R"({{"model":{{"by_score":true,"byte_fallback":true,"fuse_unk":true,"unk_token":"<unk>"}},)"
           R"("normalizer":{{"type":"Sequence","normalizers":[{}{}]}},)"
           R"("pre_tokenizer":{{"type":"Metaspace","replacement":"{}","prepend_scheme":{},"split":false}}}})",
           metadata.flag(keys::kIsComposed, false) ? R"({"type":"NFC"})" : "null", prefix, kSpaceMark,
           quote_json(adds_space ? scheme : "never")),
      true};
}

// Nothing, if a step does more than isolate matches.
Patterns patterns_of(const Json& pipeline) {
  Patterns patterns;
  for (const Json* step : flatten_steps(pipeline["pre_tokenizer"])) {
    const std::string& type = step->string("type");
    if (type == "ByteLevel" && !step->flag("add_prefix_space", false)) {
      if (step->flag("use_regex", true)) patterns.emplace_back(kGpt2Pattern);
    } else if (type == "Digits" && step->flag("individual_digits", false)) {
      patterns.emplace_back(kDigit);
    } else if (type == "Split" &&
               step->string("behavior") == (step->flag("invert", false) ? "Removed" : "Isolated")) {
      patterns.push_back((*step)["pattern"].string("Regex", ""));
    } else {
      return {};
    }
  }
  return patterns;
}

}  // namespace

Implied imply_pipeline(const gguf::Metadata& metadata,
                       const std::function<void(const std::string&)>& notice) {
  const std::string model = metadata.string(keys::kModel);
  if (model == keys::kByteLevel) return imply_byte_level(metadata, notice);
  if (model == keys::kSentencePiece) return imply_sentence_piece(metadata);
  fail(Fault::kUnsupported, "the kind \"{}\" ({}) is not supported", model, keys::kModel);
}

std::string family_of(const Json& pipeline) {
  const Patterns patterns = patterns_of(pipeline);
  const bool takes_whole_words = pipeline["model"].flag("ignore_merges", false);
  std::string_view name = keys::kNoFamily;
  for (const Family& family : families()) {
    if (family.patterns != patterns) continue;
    if (family.takes_whole_words == takes_whole_words) return std::string(family.names[0]);
    name = family.names[0];
  }
  return std::string(name);
}

}  // namespace doppio::tokenizers
