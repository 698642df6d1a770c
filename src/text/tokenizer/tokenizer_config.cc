#include "text/tokenizer/tokenizer_config.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>
#include <unordered_map>

#include "core/error.h"
#include "text/tokenizer/families.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/vocabulary.h"

namespace doppio::tokenizers {
namespace {

// SentencePiece's steps, which LlamaTokenizer puts in place of the file's.
void rebuild_with_metaspace(const Json& settings, Json& pipeline) {
  if (Steps(pipeline).is_byte_level()) return;
  const char* scheme = !settings.flag("add_prefix_space", true) ? "never"
                       : settings.flag("legacy", false)         ? "always"
                                                                : "first";
  const Json metaspace =
      Json::parse(text(R"({{"type":"Metaspace","replacement":"{}","prepend_scheme":"{}","split":false}})",
                       kSpaceMark, scheme));
  pipeline.set("normalizer", {});
  pipeline.set("pre_tokenizer", metaspace);
  pipeline.set("decoder", metaspace);
}

// `steps` with `key` set in each of this type.
Json with_option(Json steps, std::string_view type, std::string_view key, const Json& value) {
  if (steps.string("type", "") == type) steps.set(key, value);
  for (const char* list : {"normalizers", "pretokenizers"}) {
    if (!steps.has(list)) continue;
    std::vector<Json> changed;
    for (const Json& step : steps.items(list)) changed.push_back(with_option(step, type, key, value));
    steps.set(list, Json::array(std::move(changed)));
  }
  return steps;
}

// What the classes of particular models pass on to their steps.
void pass_options_on(const Json& settings, Json& pipeline) {
  constexpr struct {
    const char* setting;
    const char* part;
    const char* type;
    const char* key;
  } kOptions[] = {{"add_prefix_space", "pre_tokenizer", "ByteLevel", "add_prefix_space"},
                  {"do_lower_case", "normalizer", "BertNormalizer", "lowercase"},
                  {"strip_accents", "normalizer", "BertNormalizer", "strip_accents"},
                  {"tokenize_chinese_chars", "normalizer", "BertNormalizer", "handle_chinese_chars"}};
  for (const auto& [setting, part, type, key] : kOptions) {
    if (settings.has(setting)) pipeline.set(part, with_option(pipeline[part], type, key, settings[setting]));
  }
}

struct ClassFacts {
  std::string_view name;
  const char* special_tokens = "{}";  // Where the files name none.
  void (*adjust)(const Json& settings, Json& pipeline) = pass_options_on;
};

constexpr const char* kWordListTokens =
    R"({"unk_token":"[UNK]","sep_token":"[SEP]","pad_token":"[PAD]","cls_token":"[CLS]","mask_token":"[MASK]"})";

constexpr ClassFacts kTokenizerClasses[] = {
    {"BertTokenizer", kWordListTokens},
    {"DistilBertTokenizer", kWordListTokens},
    {"TokenizersBackend", "{}", nullptr},
    {"PreTrainedTokenizer", "{}", nullptr},
    {"LlamaTokenizer", R"({"unk_token":"<unk>","bos_token":"<s>","eos_token":"</s>"})",
     rebuild_with_metaspace},
    {"GPT2Tokenizer",
     R"({"unk_token":"<|endoftext|>","bos_token":"<|endoftext|>","eos_token":"<|endoftext|>"})"},
    {"Qwen2Tokenizer",
     R"({"unk_token":"<|endoftext|>","eos_token":"<|endoftext|>","pad_token":"<|endoftext|>"})"},
    {"GemmaTokenizer",
     R"({"unk_token":"<unk>","bos_token":"<bos>","eos_token":"<eos>","pad_token":"<pad>","mask_token":"<mask>"})"},
};

ClassFacts find_class(const Json& settings, const TokenizerClass& rule) {
  std::string name =
      rule.is_forced ? std::string(rule.usual) : settings.string("tokenizer_class", rule.usual);
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  const auto* found = std::ranges::find(kTokenizerClasses, name, &ClassFacts::name);
  return found != std::end(kTokenizerClasses) ? *found : ClassFacts();
}

// Decoding is not done step by step, but gives what these would.
void expect_usual_decoder(const Json& pipeline) {
  for (const Json* step : flatten_steps(pipeline["decoder"])) {
    const std::string& type = step->string("type");
    const bool is_usual = type == "ByteLevel" || type == "ByteFallback" || type == "Fuse" ||
                          type == "Metaspace" || type == "WordPiece" ||
                          (type == "Replace" && (*step)["pattern"].string("String", "") == kSpaceMark &&
                           step->string("content") == " ") ||
                          (type == "Strip" && step->string("content") == " " && step->integer("start") <= 1 &&
                           step->integer("stop") == 0);
    if (!is_usual) fail(Fault::kUnsupported, "the decoder {:.100} is not supported", step->serialize());
  }
}

void refuse_unobeyed(const Json& settings, const Json& pipeline) {
  constexpr std::string_view kOff[] = {"*=false"};
  constexpr std::string_view kHarmless[] = {"_*",
                                            "*_class",
                                            "auto_map",
                                            "backend",
                                            "*_file",
                                            "*_files*",
                                            "is_local",
                                            "name_or_path",
                                            "chat_*",
                                            "response_*",
                                            "sanitize_control_tokens",
                                            "add_?os_token",
                                            "clean_up_tokenization_spaces",
                                            "errors",
                                            "legacy",
                                            "model_*",
                                            "max_len*",
                                            "*_side",
                                            "pad_*",
                                            "stride",
                                            "truncation_strategy",
                                            "sp_model_kwargs={}",
                                            "*=false"};
  refuse_set(settings, {"clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"}, kOff);
  // transformers saves this flag with the pattern that it asks for.
  if (family_of(pipeline) != "tekken") refuse_set(settings, {"fix_mistral_regex"}, kOff);
  // transformers ignores the keys that it does not know, but a tokeniser's own code may not.
  if (settings.has("auto_map")) settings.refuse_unread(kHarmless);
}

// A token is written as its content, or as an object with that and its options.
const std::string& content_of(const Json& token) {
  return token.is_string() ? token.as_string("") : token.string("content");
}

// The list of added tokens. As in the tokenizers library, one that is new takes the next id, whichever id a
// file gave it.
class AddedList {
 public:
  explicit AddedList(const Json& pipeline) : vocabulary_(pipeline["model"]["vocab"]) {
    next_id_ = vocabulary_.is_array() ? std::ssize(vocabulary_.as_items("vocab"))
                                      : std::ssize(vocabulary_.as_members("vocab"));
    for (const Json& token : pipeline.items("added_tokens")) {
      next_id_ = std::max(next_id_ - 1, std::min<int64_t>(token.integer("id"), INT32_MAX)) + 1;
      places_[token.string("content")] = tokens_.size();
      tokens_.push_back(token);
    }
  }

  bool has(const std::string& content) const { return places_.contains(content); }

  // Adds it, or replaces its options.
  void put(const Json& token, bool is_special) {
    const std::string& content = content_of(token);
    if (content.empty()) return;
    const auto [place, is_new] = places_.try_emplace(content, tokens_.size());
    const int64_t id = is_new ? find(content).value_or(next_id_) : tokens_[place->second].integer("id");
    if (id == next_id_) ++next_id_;
    tokens_.resize(tokens_.size() + (is_new ? 1 : 0));
    tokens_[place->second] = Json::parse(text(
        R"({{"id":{},"content":{},"single_word":{},"lstrip":{},"rstrip":{},"normalized":{},"special":{}}})",
        id, quote_json(content), token.flag("single_word", false), token.flag("lstrip", false),
        token.flag("rstrip", false), token.flag("normalized", !is_special), is_special));
  }

  // In the model's own vocabulary.
  std::optional<int64_t> find(const std::string& content) {
    if (ids_.empty()) index_vocabulary();
    const auto found = ids_.find(content);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  Json take() { return Json::array(std::move(tokens_)); }

 private:
  void index_vocabulary() {
    if (!vocabulary_.is_array()) {
      for (const auto& [spelling, id] : vocabulary_.as_members("vocab"))
        ids_[spelling] = id.as_integer(spelling);
      return;
    }
    int64_t id = 0;
    for (const Json& entry : vocabulary_.as_items("vocab")) ids_[unigram_entry(entry).spelling] = id++;
  }

  const Json& vocabulary_;
  std::unordered_map<std::string_view, int64_t> ids_;
  std::vector<Json> tokens_;
  std::unordered_map<std::string, size_t> places_;
  int64_t next_id_;
};

// The special tokens that the files name or list.
class SpecialTokens {
 public:
  void read(const Json& settings) {
    constexpr size_t kMostKeys = 4096;  // Each is searched for among the others.
    if (settings.as_members("the file").size() > kMostKeys)
      fail(Fault::kLimit, "it has over {} keys", kMostKeys);
    for (const auto& [key, value] : settings.as_members("the file")) {
      if (key.ends_with("_token") && (value.is_null() || value.is_string() || value.is_object()))
        name(key, settings[key]);
    }
    for (const char* key :
         {"additional_special_tokens", "extra_special_tokens", "model_specific_special_tokens"}) {
      if (settings[key].is_object()) {
        for (const auto& [own_key, token] : settings.members(key)) name(own_key, token);
      } else {
        for (const Json& token : settings.items(key)) list(token);
      }
    }
  }

  // Takes those of a class's own that the files do not name, and that the vocabulary has.
  void assume(const Json& defaults, AddedList& added) {
    for (const auto& [key, token] : defaults.as_members("")) {
      if (!named_.contains(key) && (added.has(content_of(token)) || added.find(content_of(token))))
        name(key, token);
    }
  }

  std::map<std::string, std::string> by_name() const {
    std::map<std::string, std::string> spellings;
    for (const auto& [key, token] : named_) {
      if (!token.is_null()) spellings[key] = content_of(token);
    }
    return spellings;
  }

  bool has(const std::string& content) const { return contents_.contains(content); }

  // In transformers' order: the standard names, the model's own names, and the lists.
  void add_missing_to(AddedList& added) const {
    const auto add = [&](const Json& token) {
      if (!token.is_null() && !added.has(content_of(token))) added.put(token, true);
    };
    for (const std::string& key : order_) {
      if (const auto entry = named_.find(key); entry != named_.end()) add(entry->second);
    }
    for (const Json& token : listed_) add(token);
  }

 private:
  void name(const std::string& key, const Json& token) {
    if (!token.is_null()) contents_.insert(content_of(token));
    named_[key] = token;
    order_.push_back(key);
  }

  void list(const Json& token) {
    contents_.insert(content_of(token));
    listed_.push_back(token);
  }

  std::map<std::string, Json> named_;  // Null where a file says that there is none.
  std::vector<std::string> order_ = {"bos_token", "eos_token", "unk_token", "sep_token",
                                     "pad_token", "cls_token", "mask_token"};
  std::vector<Json> listed_;
  std::set<std::string> contents_;
};

void add_decoded_tokens(const Json& settings, const SpecialTokens& special, AddedList& added) {
  std::map<int64_t, const Json*> by_id;
  for (const auto& [key, token] : settings.members("added_tokens_decoder")) {
    int64_t id = 0;
    if (std::from_chars(key.data(), key.data() + key.size(), id).ptr != key.data() + key.size())
      fail(Fault::kInvalidFile, "\"added_tokens_decoder\" has the key \"{:.40}\", which is not an id", key);
    by_id[id] = &token;
  }
  for (const auto& [id, token] : by_id) {
    const std::string& content = content_of(*token);
    added.put(*token, token->flag("special", false) || (!added.has(content) && special.has(content)));
  }
}

// added_tokens.json, from each token to its id.
void add_legacy_tokens(const Json& root, const SpecialTokens& special, AddedList& added) {
  std::map<int64_t, std::string> by_id;
  for (const auto& [content, id] : root.as_members("the file")) by_id[id.as_integer(content)] = content;
  for (const auto& [id, content] : by_id) {
    if (!added.has(content)) added.put(Json::parse(quote_json(content)), special.has(content));
  }
}

}  // namespace

TokenizerFiles read_tokenizer_files(JsonSource source, const TokenizerClass& tokenizer_class) {
  constexpr std::string_view kVersion[] = {R"(version="1.0")"};
  TokenizerFiles files = {{}, Json::parse("{}"), {}};
  std::optional<AddedList> added;
  source("tokenizer.json", [&](Json root) {
    files.pipeline = std::move(root);
    refuse_set(files.pipeline, {"version"}, kVersion);
    expect_usual_decoder(files.pipeline);
    const Steps checked(files.pipeline);  // Here, so that an error names this file.
    added.emplace(files.pipeline);
  });
  if (!added) fail(Fault::kIo, "there is no tokenizer.json");

  SpecialTokens special;
  source("tokenizer_config.json", [&](Json root) {
    files.settings = std::move(root);
    special.read(files.settings);
    add_decoded_tokens(files.settings, special, *added);
  });
  // transformers reads the two older files only where tokenizer_config.json lists no tokens.
  if (!files.settings.mentions("added_tokens_decoder")) {
    source("special_tokens_map.json", [&](const Json& root) { special.read(root); });
    source("added_tokens.json", [&](const Json& root) { add_legacy_tokens(root, special, *added); });
  }

  within("tokenizer_config.json", [&] {
    const ClassFacts facts = find_class(files.settings, tokenizer_class);
    special.assume(Json::parse(facts.special_tokens), *added);
    special.add_missing_to(*added);
    files.special_tokens = special.by_name();
    files.pipeline.set("added_tokens", added->take());
    if (files.settings.flag("split_special_tokens", false))
      files.pipeline.set("split_special_tokens", files.settings["split_special_tokens"]);
    if (facts.adjust != nullptr) facts.adjust(files.settings, files.pipeline);
    refuse_unobeyed(files.settings, files.pipeline);
  });
  return files;
}

}  // namespace doppio::tokenizers
