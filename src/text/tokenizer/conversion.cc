#include "text/tokenizer/conversion.h"

#include <algorithm>
#include <unordered_map>

#include "core/file.h"
#include "formats/utf8.h"
#include "text/tokenizer/families.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/steps.h"
#include "text/tokenizer/vocabulary.h"

namespace doppio::tokenizers {
namespace {

bool is_byte_spelling(std::string_view spelling) {
  return spelling.size() == 6 && spelling.starts_with("<0x") && spelling.ends_with('>') &&
         spelling.find_first_not_of("0123456789ABCDEF", 3) == 5;
}

// The template of that name in a list or an object of several. Empty if there is none.
std::string find_template(const Json& settings, std::string_view name) {
  const Json& given = settings["chat_template"];
  if (given.is_string()) return name == "default" ? given.as_string("chat_template") : "";
  if (given.is_object()) return given.string(name, "");
  for (const Json& entry : given.as_items("chat_template")) {
    if (entry.string("name") == name) return entry.string("template");
  }
  return {};
}

// Files of templates replace all of the settings' templates. chat_template.json is a processor's, so it
// serves only where the tokeniser has none.
void convert_chat_templates(hub::Folder& folder, const Json& settings, gguf::Metadata& metadata) {
  const auto set = [&](const char* key, std::string source) {
    if (!source.empty()) metadata.set_string(key, std::move(source));
  };
  const auto read_file = [&](const char* key, std::string_view name) {
    if (!folder.has(name)) return;
    folder.use(name, [&](const std::string& path) {
      set(key, std::string(text_of_file(characters_of(MappedFile::open(path)->bytes()))));
    });
  };
  const auto read_settings = [&](const Json& root) {
    set(keys::kChatTemplate, find_template(root, "default"));
    set(keys::kToolTemplate, find_template(root, "tool_use"));
  };

  if (folder.has("chat_template.jinja")) {
    read_file(keys::kChatTemplate, "chat_template.jinja");
  } else {
    within("tokenizer_config.json", [&] { read_settings(settings); });
    if (!metadata.has(keys::kChatTemplate) && folder.has("chat_template.json"))
      folder.use_json("chat_template.json", read_settings);
  }
  read_file(keys::kToolTemplate, "additional_chat_templates/tool_use.jinja");
}

class VocabularyConversion {
 public:
  VocabularyConversion(const ModelTokens& model, gguf::Metadata& metadata)
      : model_(model), metadata_(metadata) {}

  void read_tokenizer(const Json& root) {
    constexpr std::string_view kBulk[] = {"vocab", "merges"};
    const Json& model = root["model"];
    if (kind_of_model(model) != "BPE") {
      fail(Fault::kUnsupported, "expected a BPE model, found {}", kind_of_model(model));
    }
    if (!model.string("end_of_word_suffix", "").empty())
      fail(Fault::kUnsupported, "a language model's BPE cannot have a word suffix");
    const Steps steps(root);
    is_byte_level_ = steps.is_byte_level();
    metadata_.set_string(keys::kModel, is_byte_level_ ? keys::kByteLevel : keys::kSentencePiece);
    metadata_.set_string(keys::kFamily, is_byte_level_ ? family_of(root) : keys::kNoFamily);
    metadata_.set_string(keys::kPipeline, root.serialize(kBulk));
    metadata_.set_flag(keys::kAddsSpace, steps.adds_space_prefix());

    read_vocabulary(root);
    // Under this name, llama.cpp follows the merges and not the scores.
    if (!is_byte_level_ && !steps.adds_space_prefix() && ids_.contains("<|turn>"))
      metadata_.set_string(keys::kModel, keys::kGemma4);
    if (model.has("unk_token")) set_token(keys::kUnknown, model.string("unk_token"));
    for (const int64_t id : model_.bos) set_token(keys::kBos, id);
    if (!model_.ends.empty()) set_token(keys::kEos, model_.ends[0]);
    for (const Json* step : flatten_steps(root["post_processor"])) read_post_processor(*step);
  }

  void read_vocabulary(const Json& root) {
    if (!root["model"].has("vocab")) fail(Fault::kInvalidFile, "expected a \"model\" with a \"vocab\"");
    read_tokens(root);
    read_merges(root["model"]);
  }

  void name_special_tokens(const std::map<std::string, std::string>& spellings) {
    std::string members;
    for (const auto& [name, spelling] : spellings) {
      members += text("{}{}:{}", members.empty() ? "" : ",", quote_json(name), quote_json(spelling));
    }
    metadata_.set_string(keys::kSpecialTokens, text("{{{}}}", members));
    for (const auto& [name, key] : keys::kSpecialTokenIds) {
      if (spellings.contains(name)) set_token(key, spellings.at(name));
    }
  }

  void read_settings(const Json& settings) {
    adds_bos_ = settings.flag("add_bos_token", false);
    adds_eos_ = settings.flag("add_eos_token", false);
    if (settings.has("clean_up_tokenization_spaces")) {
      metadata_.set_flag(keys::kCleansSpaces, settings.flag("clean_up_tokenization_spaces", false));
    }
    if (!settings.has("chat_control_tokens")) return;
    std::vector<std::string> controls;
    for (const Json& token : settings.items("chat_control_tokens"))
      controls.push_back(token.as_string("chat_control_tokens"));
    metadata_.set_strings(keys::kControlTokens, std::move(controls));
  }

  void finish() {
    // The post-processor is what Hugging Face's library obeys, so it has the last word.
    metadata_.set_flag(keys::kAddsBos, has_template_ ? !before_.empty() : adds_bos_);
    metadata_.set_flag(keys::kAddsEos, has_template_ ? !after_.empty() : adds_eos_);
    for (const int64_t id : before_) set_token(keys::kBos, id);
    for (const int64_t id : after_) set_token(keys::kEos, id);

    Integers end_tokens = model_.ends;
    std::erase_if(end_tokens, [&](int64_t id) { return id < 0 || id >= std::ssize(spellings_); });
    if (!end_tokens.empty()) metadata_.set_integers(keys::kEndTokens, end_tokens);
    name_other_ends(end_tokens);
    metadata_.set_integers(keys::kTypes, types_);
    metadata_.set_strings(keys::kTokens, std::move(spellings_));
  }

 private:
  // Other programs read no list, but have two keys for ends that they do not know by their spelling.
  void name_other_ends(Integers ends) {
    std::erase_if(ends, [&](int64_t id) {
      return id == metadata_.integer(keys::kEos, -1) ||
             std::ranges::count(keys::kUsualEnds, spellings_[id]) != 0;
    });
    if (!ends.empty()) set_token(keys::kEndOfTurn, ends[0]);
    if (ends.size() > 1) set_token(keys::kEndOfMessage, ends[1]);
  }

  void read_tokens(const Json& root) {
    const Json& model = root["model"];
    const auto scored = model["vocab"].is_array() ? model.items("vocab") : std::span<const Json>();
    const auto vocabulary =
        model["vocab"].is_array() ? std::span<const Json::Member>() : model.members("vocab");
    const auto added = root.items("added_tokens");
    const bool has_bytes = model.flag("byte_fallback", false);
    most_tokens_ = std::max(model_.rows, std::ssize(scored) + std::ssize(vocabulary) + std::ssize(added));
    grow(model_.rows);
    ids_.reserve(vocabulary.size());
    const auto place_own = [&](int64_t id, const std::string& spelling) {
      place(id, spelling, has_bytes && is_byte_spelling(spelling) ? TokenType::kByte : TokenType::kNormal);
    };
    for (const auto& [spelling, id] : vocabulary) place_own(id.as_integer(spelling), spelling);
    for (int64_t id = 0; id < std::ssize(scored); ++id) place_own(id, unigram_entry(scored[id]).spelling);
    for (const Json& token : added) {
      // Gemma 3's text models list a token for images that they have no embedding for.
      if (token.integer("id") >= std::ssize(spellings_) && std::ssize(spellings_) == model_.rows) continue;

      // llama.cpp prints a user-defined token as it is spelled, which would show the marks.
      const std::string& spelling = token.string("content");
      const bool has_marks = !is_byte_level_ && spelling.find(kSpaceMark) != std::string::npos;
      const TokenType plain = has_marks ? TokenType::kNormal : TokenType::kUserDefined;
      place(token.integer("id"), spelling, token.flag("special", false) ? TokenType::kControl : plain);
    }
  }

  // llama.cpp wants a token for each row of the embeddings.
  void grow(int64_t count) {
    while (std::ssize(spellings_) < count) {
      spellings_.push_back(text("[PAD{}]", spellings_.size()));
      types_.push_back(static_cast<int64_t>(TokenType::kUnused));
    }
  }

  void place(int64_t id, const std::string& spelling, TokenType type) {
    if (id < 0 || id >= most_tokens_) {
      fail(Fault::kInvalidFile, "the token \"{}\" has the id {}, but there are {}", spelling, id,
           most_tokens_);
    }
    grow(id + 1);
    if (types_[id] != static_cast<int64_t>(TokenType::kUnused) && spellings_[id] != spelling) {
      fail(Fault::kInvalidFile, "the tokens \"{}\" and \"{}\" have one id", spellings_[id], spelling);
    }
    spellings_[id] = spelling;
    types_[id] = static_cast<int64_t>(type);
    ids_[spelling] = id;
  }

  // llama.cpp merges SentencePiece's tokens by score, so each gets minus the rank of its first merge.
  void read_merges(const Json& model) {
    const auto merges = model.items("merges");
    std::vector<std::string> lines;
    std::vector<float> scores(spellings_.size(), -static_cast<float>(merges.size()));
    for (const Json& merge : merges) {
      const auto pair = merge.is_string() ? std::span<const Json>() : merge.as_items("a merge");
      if (!merge.is_string() && pair.size() != 2) fail(Fault::kInvalidFile, "a merge must have two tokens");
      std::string line = pair.empty() ? merge.as_string("a merge") : pair[0].as_string("a merge");
      const size_t space = pair.empty() ? line.find(' ') : line.size();
      if (!pair.empty()) line.append(1, ' ').append(pair[1].as_string("a merge"));

      const auto made = is_byte_level_ || space == std::string::npos
                            ? ids_.end()
                            : ids_.find(std::string(line).erase(space, 1));
      if (made != ids_.end()) {
        scores[made->second] = std::max(scores[made->second], -static_cast<float>(lines.size()));
      }
      lines.push_back(std::move(line));
    }
    metadata_.set_strings(keys::kMerges, std::move(lines));
    if (!is_byte_level_) metadata_.set(keys::kScores, Tensor::from(scores));
  }

  void read_post_processor(const Json& step) {
    const std::string& type = step.string("type");
    if (type == "ByteLevel") return;  // It only moves offsets.
    if (type != "TemplateProcessing")
      fail(Fault::kUnsupported, "the post-processor \"{}\" is not supported", type);
    has_template_ = true;
    Integers* side = &before_;
    for (const Json& item : step.items("single")) {
      if (item.has("Sequence")) {
        side = &after_;
        continue;
      }
      for (const Json& id : step["special_tokens"][item["SpecialToken"].string("id")].items("ids")) {
        side->push_back(id.as_integer("ids"));
      }
    }
    if (before_.size() > 1 || after_.size() > 1) {
      fail(Fault::kUnsupported, "a post-processor may add only one token at each end");
    }
  }

  // Configurations often keep a default id that is past a small vocabulary.
  void set_token(const char* key, int64_t id) {
    if (id >= 0 && id < std::ssize(spellings_)) metadata_.set_integer(key, id);
  }

  void set_token(const char* key, const std::string& spelling) {
    const auto found = ids_.find(spelling);
    if (found != ids_.end()) set_token(key, found->second);
  }

  const ModelTokens& model_;
  gguf::Metadata& metadata_;
  bool is_byte_level_ = false;
  int64_t most_tokens_ = 0;
  std::vector<std::string> spellings_;
  Integers types_;
  std::unordered_map<std::string, int64_t> ids_;

  bool adds_bos_ = false;
  bool adds_eos_ = false;
  bool has_template_ = false;
  Integers before_;
  Integers after_;
};

}  // namespace

gguf::Metadata convert_vocabulary(const Json& root) {
  const ModelTokens model;
  gguf::Metadata metadata;
  VocabularyConversion conversion(model, metadata);
  conversion.read_vocabulary(root);
  conversion.finish();
  return metadata;
}

void convert_tokenizer(hub::Folder& folder, const ModelTokens& model, gguf::Metadata& metadata) {
  if (!folder.has("tokenizer.json")) return;
  const auto source = [&](std::string_view name, FunctionRef<void(Json)> use) {
    if (folder.has(name)) folder.use_json(name, use);
  };
  const TokenizerFiles files = read_tokenizer_files(source, model.tokenizer_class);
  VocabularyConversion conversion(model, metadata);
  within("tokenizer.json", [&] { conversion.read_tokenizer(files.pipeline); });
  within("tokenizer_config.json", [&] { conversion.read_settings(files.settings); });
  conversion.name_special_tokens(files.special_tokens);
  conversion.finish();
  convert_chat_templates(folder, files.settings, metadata);
}

}  // namespace doppio::tokenizers
