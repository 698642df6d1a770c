// tokenizer.json and its companions as GGUF's keys.
#include <algorithm>
#include <unordered_map>

#include "core/file.h"
#include "llm/hugging_face/folder.h"
#include "llm/tokenizer/families.h"
#include "llm/tokenizer/keys.h"
#include "llm/tokenizer/steps.h"
#include "llm/tokenizer/vocabulary.h"

namespace doppio::llm::hugging_face {
namespace {

bool is_byte_spelling(std::string_view spelling) {
  return spelling.size() == 6 && spelling.starts_with("<0x") && spelling.ends_with('>') &&
         spelling.find_first_not_of("0123456789ABCDEF", 3) == 5;
}

class VocabularyConversion {
 public:
  VocabularyConversion(const Layout& layout, gguf::Metadata& metadata)
      : layout_(layout), metadata_(metadata) {}

  void read_tokenizer(const Json& root) {
    constexpr std::string_view kBulk[] = {"vocab", "merges"};
    const Json& model = root["model"];
    if (kind_of_model(model) != "BPE") {
      fail(Fault::kUnsupported, "expected a BPE model, found {}", kind_of_model(model));
    }
    const Steps steps(root);
    is_byte_level_ = steps.is_byte_level();
    metadata_.set_string(keys::kModel, is_byte_level_ ? keys::kByteLevel : keys::kSentencePiece);
    metadata_.set_string(keys::kFamily, is_byte_level_ ? family_of(root) : keys::kNoFamily);
    metadata_.set_string(keys::kPipeline, root.serialize(kBulk));
    metadata_.set_flag(keys::kAddsSpace, steps.adds_space_prefix());

    read_vocabulary(root);
    set_token(keys::kUnknown, model["unk_token"]);
    for (const int64_t id : layout_.bos_tokens) set_token(keys::kBos, id);
    if (!layout_.end_tokens.empty()) set_token(keys::kEos, layout_.end_tokens[0]);
    for (const Json* step : flatten_steps(root["post_processor"])) read_post_processor(*step);
  }

  void read_vocabulary(const Json& root) {
    if (!root["model"].has("vocab")) fail(Fault::kInvalidFile, "expected a \"model\" with a \"vocab\"");
    read_tokens(root);
    read_merges(root["model"]);
  }

  // tokenizer_config.json, or special_tokens_map.json, which has some of the same keys.
  void read_settings(const Json& settings) {
    set_token(keys::kBos, settings["bos_token"]);
    set_token(keys::kEos, settings["eos_token"]);
    set_token(keys::kUnknown, settings["unk_token"]);
    set_token(keys::kPadding, settings["pad_token"]);
    adds_bos_ = settings.flag("add_bos_token", adds_bos_);
    adds_eos_ = settings.flag("add_eos_token", adds_eos_);
    if (settings.has("clean_up_tokenization_spaces")) {
      metadata_.set_flag(keys::kCleansSpaces, settings.flag("clean_up_tokenization_spaces", false));
    }

    if (settings["chat_template"].is_string()) {
      metadata_.set_string(keys::kChatTemplate, settings.string("chat_template"));
      return;
    }
    for (const Json& entry : settings.items("chat_template")) {
      if (entry.string("name") == "default")
        metadata_.set_string(keys::kChatTemplate, entry.string("template"));
    }
  }

  void finish(Integers end_tokens) {
    // The post-processor is what Hugging Face's library obeys, so it has the last word.
    metadata_.set_flag(keys::kAddsBos, has_template_ ? !before_.empty() : adds_bos_);
    metadata_.set_flag(keys::kAddsEos, has_template_ ? !after_.empty() : adds_eos_);
    for (const int64_t id : before_) set_token(keys::kBos, id);
    for (const int64_t id : after_) set_token(keys::kEos, id);

    std::erase_if(end_tokens, [&](int64_t id) { return id < 0 || id >= std::ssize(spellings_); });
    if (!end_tokens.empty()) metadata_.set_integers(keys::kEndTokens, end_tokens);
    metadata_.set_integers(keys::kTypes, types_);
    metadata_.set_strings(keys::kTokens, std::move(spellings_));
  }

 private:
  void read_tokens(const Json& root) {
    const Json& model = root["model"];
    const auto scored = model["vocab"].is_array() ? model.items("vocab") : std::span<const Json>();
    const auto vocabulary =
        model["vocab"].is_array() ? std::span<const Json::Member>() : model.members("vocab");
    const auto added = root.items("added_tokens");
    const bool has_bytes = model.flag("byte_fallback", false);
    most_tokens_ =
        std::max(layout_.token_rows, std::ssize(scored) + std::ssize(vocabulary) + std::ssize(added));
    grow(layout_.token_rows);
    ids_.reserve(vocabulary.size());
    const auto place_own = [&](int64_t id, const std::string& spelling) {
      place(id, spelling, has_bytes && is_byte_spelling(spelling) ? TokenType::kByte : TokenType::kNormal);
    };
    for (const auto& [spelling, id] : vocabulary) place_own(id.as_integer(spelling), spelling);
    for (int64_t id = 0; id < std::ssize(scored); ++id) place_own(id, unigram_entry(scored[id]).spelling);
    for (const Json& token : added) {
      // Gemma 3's text models list a token for images that they have no embedding for.
      if (token.integer("id") >= std::ssize(spellings_) && std::ssize(spellings_) == layout_.token_rows)
        continue;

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

  void set_token(const char* key, const Json& token) {
    if (token.is_null()) return;
    const auto found = ids_.find(token.is_string() ? token.as_string(key) : token.string("content"));
    if (found != ids_.end()) set_token(key, found->second);
  }

  const Layout& layout_;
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
  const Layout layout;
  gguf::Metadata metadata;
  VocabularyConversion conversion(layout, metadata);
  conversion.read_vocabulary(root);
  conversion.finish({});
  return metadata;
}

void convert_tokenizer(Folder& folder, const Layout& layout, gguf::Metadata& metadata) {
  if (!folder.has("tokenizer.json")) return;
  VocabularyConversion conversion(layout, metadata);
  folder.use_json("tokenizer.json", [&](const Json& root) { conversion.read_tokenizer(root); });
  for (const char* name : {"special_tokens_map.json", "tokenizer_config.json", "chat_template.json"}) {
    if (folder.has(name)) folder.use_json(name, [&](const Json& root) { conversion.read_settings(root); });
  }
  if (folder.has("chat_template.jinja")) {
    folder.use("chat_template.jinja", [&](const std::string& path) {
      metadata.set_string(keys::kChatTemplate, std::string(characters_of(MappedFile::open(path)->bytes())));
    });
  }

  Integers end_tokens = layout.end_tokens;
  if (folder.has("generation_config.json")) {
    folder.use_json("generation_config.json", [&](const Json& root) {
      if (root.has("eos_token_id")) end_tokens = read_token_ids(root, "eos_token_id");
    });
  }
  conversion.finish(std::move(end_tokens));
}

}  // namespace doppio::llm::hugging_face
