#include "text/tokenizer/tokenizer_file.h"

#include <array>

#include "hub/companions.h"
#include "text/tokenizer/conversion.h"
#include "text/tokenizer/implied_pipelines.h"
#include "text/tokenizer/keys.h"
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

// How many tokens each of two texts keeps. Where both are too long, the longer gets the odd one.
std::array<size_t, 2> share_room(std::array<size_t, 2> sizes, size_t room) {
  const size_t longer = sizes[0] > sizes[1] ? 0 : 1;
  sizes[1 - longer] = std::min(sizes[1 - longer], room / 2);
  sizes[longer] = std::min(sizes[longer], room - sizes[1 - longer]);
  return sizes;
}

std::string with_spaces(std::string words, const std::string& suffix) {
  if (suffix.empty()) return words;
  if (words.ends_with(suffix)) words.resize(words.size() - suffix.size());
  for (size_t at = 0; (at = words.find(suffix, at)) != std::string::npos; ++at)
    words.replace(at, suffix.size(), " ");
  return words;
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
  word_suffix_ = root["model"].string("end_of_word_suffix", "");
  cuts_start_ = root["truncation"].string("direction", "") == "Left";
  read_limit(root["truncation"].real("max_length", 0));
}

TokenizerFile TokenizerFile::load(const std::string& path, bool lowers) {
  const hub::Companions companions = hub::Companions::of_tokenizer(path);
  const bool has_word_list = companions.is_word_list();
  const auto source = [&](std::string_view name, FunctionRef<void(Json)> use) {
    if (!has_word_list || name != "tokenizer.json") return static_cast<void>(companions.read(name, use));
    companions.read_text("vocab.txt", [&](std::string_view lines) { use(pipeline_of_word_list(lines)); });
  };
  // The model's type is not known here, so neither is the class that transformers would choose.
  TokenizerFiles files = read_tokenizer_files(source, {has_word_list ? "BertTokenizer" : "AutoTokenizer"});
  return within(path, [&] {
    if (lowers) {
      files.pipeline.set(
          "normalizer", Json::parse(text(R"({{"type":"Sequence","normalizers":[{{"type":"Lowercase"}},{}]}})",
                                         files.pipeline["normalizer"].serialize())));
    }
    TokenizerFile file(files.pipeline);
    if (const auto pad = files.special_tokens.find("pad_token"); pad != files.special_tokens.end())
      file.pad_token_ = file.tokenizer_.find(pad->second);
    file.read_settings(files.settings);
    return file;
  });
}

TokenizerFile TokenizerFile::load(const gguf::Metadata& metadata,
                                  const std::function<void(const std::string&)>& notice) {
  const std::optional<Json> pipeline = pipeline_of_encoder(metadata);
  TokenizerFile file = pipeline ? TokenizerFile(*pipeline) : TokenizerFile(Tokenizer::load(metadata, notice));
  const auto first_of = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) {
      const int64_t id = metadata.integer(text("tokenizer.ggml.{}_token_id", name), -1);
      if (id >= 0 && id < file.size()) return static_cast<int32_t>(id);
    }
    return kNoToken;
  };
  // WordPiece's texts always have a token at each end.
  const bool is_word_piece = metadata.string(keys::kModel) == keys::kWordPiece;
  const int32_t start = is_word_piece ? first_of({"cls", "bos"}) : first_of({"bos", "cls"});
  const int32_t end = is_word_piece ? first_of({"seperator", "eos"}) : first_of({"eos", "seperator"});
  file.surround(is_word_piece || metadata.flag(keys::kAddsBos, false) ? start : kNoToken,
                is_word_piece || metadata.flag(keys::kAddsEos, false) ? end : kNoToken,
                file.tokenizer_.spelling(end) != "</s>");
  file.pad_token_ = first_of({"padding"});
  return file;
}

void TokenizerFile::read_settings(const Json& settings) {
  if (settings["model_max_length"].is_number()) read_limit(settings.real("model_max_length"));
  cuts_start_ = settings.string("truncation_side", cuts_start_ ? "left" : "right") == "left";
  const std::string name = settings.string("tokenizer_class", "");
  has_types_ = settings.has("model_input_names")
                   ? settings["model_input_names"].serialize().find("token_type_ids") != std::string::npos
                   : name != "TokenizersBackend" && name != "PreTrainedTokenizerFast";
}

// BERT's pair has one separator and two types, and RoBERTa's the other way round. A missing token is left
// out.
void TokenizerFile::surround(int32_t start, int32_t end, bool has_one_separator) {
  const int32_t type = has_one_separator ? 1 : 0;
  const auto add = [](std::vector<Slot>& slots, int32_t token, int32_t its_type) {
    if (token != kNoToken) slots.push_back({token, its_type});
  };
  single_.clear();
  add(single_, start, 0);
  single_.push_back({kFirstText, 0});
  add(single_, end, 0);
  pair_ = single_;
  if (!has_one_separator) add(pair_, end, 0);
  pair_.push_back({kSecondText, type});
  add(pair_, end, type);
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
  surround(special("cls"), special("sep"), type == "BertProcessing");
}

TokenizerFile::Encoded TokenizerFile::encode(std::string_view first, std::optional<std::string_view> second,
                                             size_t limit) const {
  const std::vector<Slot>& slots = second ? pair_ : single_;
  if (slots.empty()) fail(Fault::kUnsupported, "it has no template for {}", second ? "a pair" : "one text");
  const size_t fixed = std::ranges::count_if(slots, [](const Slot& slot) { return slot.token >= 0; });
  if (limit < fixed) reject("a text needs room for at least {} tokens, not {}", fixed, limit);
  const std::vector<int32_t> texts[] = {tokenizer_.encode(first, false),
                                        second ? tokenizer_.encode(*second, false) : std::vector<int32_t>()};
  const std::array<size_t, 2> kept = share_room({texts[0].size(), texts[1].size()}, limit - fixed);

  Encoded result;
  for (const Slot& slot : slots) {
    const size_t which = slot.token == kFirstText ? 0 : 1;
    const std::span<const int32_t> whole = texts[which];
    const std::span<const int32_t> part = slot.token >= 0 ? std::span(&slot.token, 1)
                                          : cuts_start_   ? whole.last(kept[which])
                                                          : whole.first(kept[which]);
    result.tokens.insert(result.tokens.end(), part.begin(), part.end());
    result.types.resize(result.tokens.size(), slot.type);
  }
  result.whole_length = result.tokens.size() + texts[0].size() - kept[0] + texts[1].size() - kept[1];
  return result;
}

std::string TokenizerFile::decode(std::span<const int32_t> tokens) const {
  if (!subword_prefix_) return with_spaces(tokenizer_.decode(tokens), word_suffix_);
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
