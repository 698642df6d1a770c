#include "text/tokenizer/tokenizer_file.h"

#include "text/tokenizer/conversion.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/vocabulary.h"

namespace doppio::tokenizers {
namespace {

constexpr size_t kMostSlots = 64;

// Whether WordPiece's decoder joins this token to the word before it.
bool clings(std::string_view piece) {
  for (const std::string_view start : {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"}) {
    if (piece.starts_with(start)) return true;
  }
  return false;
}

}  // namespace

TokenizerFile::TokenizerFile(const Json& root)
    : tokenizer_(Tokenizer::from_parts(convert_vocabulary(root), root)) {
  for (const Json* step : flatten_steps(root["post_processor"])) read_post_processor(*step);
  if (kind_of_model(root["model"]) == "WordPiece") {
    subword_prefix_ = root["model"].string("continuing_subword_prefix", "##");
    tidies_spaces_ = root["decoder"].flag("cleanup", false);
  }

  for (const char* usual : {"[PAD]", "<pad>"}) pad_token_ = std::max(pad_token_, tokenizer_.find(usual));
  if (root["padding"].has("pad_id")) pad_token_ = token_from(root["padding"]["pad_id"]);
  read_limit(root["truncation"].real("max_length", 0));
}

TokenizerFile TokenizerFile::load(const std::string& origin, JsonSource source) {
  // The model's type is not known here, so neither is the class that transformers would choose.
  const TokenizerFiles files = read_tokenizer_files(source, {"AutoTokenizer"});
  try {
    TokenizerFile file(files.pipeline);
    if (const auto pad = files.special_tokens.find("pad_token"); pad != files.special_tokens.end())
      file.pad_token_ = file.tokenizer_.find(pad->second);
    if (files.settings["model_max_length"].is_number())
      file.read_limit(files.settings.real("model_max_length"));
    return file;
  } catch (const Error& error) {
    error.rethrow_in(origin);
  }
}

// transformers writes 1e30 or Infinity for "no limit".
void TokenizerFile::read_limit(double limit) {
  if (limit >= 1 && limit <= INT32_MAX) max_tokens_ = static_cast<uint32_t>(limit);
}

int32_t TokenizerFile::token_from(const Json& id) const {
  const int64_t token = id.as_integer("a special token's id");
  if (token < 0 || token >= size()) {
    fail(Fault::kInvalidFile, "a special token's id is {}, but there are {} tokens", token, size());
  }
  return static_cast<int32_t>(token);
}

std::vector<TokenizerFile::Slot> TokenizerFile::read_template(const Json& step, const char* key) const {
  std::vector<Slot> slots;
  for (const Json& item : step.items(key)) {
    const Json& part = item[item.has("Sequence") ? "Sequence" : "SpecialToken"];
    const auto type = static_cast<int32_t>(part.integer("type_id", 0));
    if (item.has("Sequence")) {
      slots.push_back({part.string("id") == "A" ? kFirstText : kSecondText, type});
    } else {
      const Json& special = step["special_tokens"][part.string("id")];
      if (special.is_null()) fail(Fault::kInvalidFile, "the template's \"{}\" has no id", part.string("id"));
      for (const Json& id : special.items("ids")) slots.push_back({token_from(id), type});
    }
    if (slots.size() > kMostSlots) fail(Fault::kLimit, "a template has more than {} parts", kMostSlots);
  }
  return slots;
}

void TokenizerFile::read_post_processor(const Json& step) {
  const std::string& type = step.string("type");
  if (type == "ByteLevel") return;  // It only moves offsets.
  if (type == "TemplateProcessing") {
    single_ = read_template(step, "single");
    pair_ = read_template(step, "pair");
    return;
  }
  if (type != "BertProcessing" && type != "RobertaProcessing") {
    fail(Fault::kUnsupported, "the post-processor \"{}\" is not supported", type);
  }

  const auto special = [&](const char* key) {
    if (step.items(key).size() != 2) fail(Fault::kInvalidFile, "\"{}\" must be a token and its id", key);
    return token_from(step.items(key)[1]);
  };
  const int32_t start = special("cls");
  const int32_t end = special("sep");
  single_ = {{start, 0}, {kFirstText, 0}, {end, 0}};
  if (type == "BertProcessing") {
    pair_ = {{start, 0}, {kFirstText, 0}, {end, 0}, {kSecondText, 1}, {end, 1}};
  } else {
    pair_ = {{start, 0}, {kFirstText, 0}, {end, 0}, {end, 0}, {kSecondText, 0}, {end, 0}};
  }
}

TokenizerFile::Encoded TokenizerFile::encode(std::string_view first,
                                             std::optional<std::string_view> second) const {
  const std::vector<Slot>& slots = second ? pair_ : single_;
  if (slots.empty()) fail(Fault::kUnsupported, "it has no template for {}", second ? "a pair" : "one text");
  Encoded result;
  for (const Slot& slot : slots) {
    const std::vector<int32_t> tokens =
        slot.token >= 0 ? std::vector{slot.token}
                        : tokenizer_.encode(slot.token == kFirstText ? first : second.value_or(""), false);
    result.tokens.insert(result.tokens.end(), tokens.begin(), tokens.end());
    result.types.resize(result.tokens.size(), slot.type);
  }
  return result;
}

std::string TokenizerFile::decode(std::span<const int32_t> tokens) const {
  if (!subword_prefix_) return tokenizer_.decode(tokens);
  std::string result;
  for (const int32_t token : tokens) {
    std::string_view piece = tokenizer_.piece(token);
    if (piece.empty()) continue;
    if (!result.empty() && piece.starts_with(*subword_prefix_)) {
      piece.remove_prefix(subword_prefix_->size());
    } else if (!result.empty() && !(tidies_spaces_ && clings(piece))) {
      result += ' ';
    }
    result += piece;
  }
  return result;
}

}  // namespace doppio::tokenizers
