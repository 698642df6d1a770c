#include "models/new_model.h"

#include <filesystem>

#include "models/families.h"
#include "text/tokenizer/byte_tokens.h"
#include "text/tokenizer/keys.h"

namespace doppio::models {
namespace {

constexpr const char* kChatMl =
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

constexpr const char* kJoinedMessages = "{% for message in messages %}{{ message['content'] }}{% endfor %}";

const Family& new_family_of(const Json& config) {
  const Family* family = find_model_type(config.string("model_type"));
  if (family != nullptr && !family->new_modules.empty()) return *family;
  std::string known;
  for (const Family& other : all_families()) {
    if (!other.new_modules.empty()) known.append(known.empty() ? "" : ", ").append(other.model_type);
  }
  fail(Fault::kUnsupported, "a model of the type \"{:.40}\" cannot be trained from nothing; these can: {}",
       config.string("model_type"), known);
}

// Returns the rows of the embeddings.
int64_t add_tokenizer(hub::Folder& folder, const Json& config, Layout& layout, gguf::Metadata& metadata) {
  constexpr int64_t kLargestVocabulary = 1 << 22;
  const int64_t wanted =
      config.has("vocab_size") ? as_size(config["vocab_size"], "vocab_size", kLargestVocabulary) : 0;
  const bool has_own = folder.has("tokenizer.json");
  layout.tokens.rows = wanted;
  if (has_own) {
    tokenizers::convert_tokenizer(folder, layout.tokens, metadata);
  } else {
    tokenizers::describe_byte_tokens(wanted, metadata);
  }
  const int64_t rows = std::ssize(metadata.strings(tokenizers::keys::kTokens));
  if (wanted != 0 && rows > wanted) {
    reject("\"vocab_size\" is {}, but {} has {} tokens; leave it out", wanted,
           has_own ? "tokenizer.json" : "the tokeniser of bytes", rows);
  }
  return rows;
}

void add_chat_template(bool learns_conversations, gguf::Metadata& metadata) {
  if (metadata.has(tokenizers::keys::kChatTemplate)) return;
  // Without its token, ChatML could not end a reply.
  const bool has_chat_ml = std::ranges::count(metadata.strings(tokenizers::keys::kTokens), "<|im_end|>") > 0;
  if (learns_conversations && !has_chat_ml) return;
  metadata.set_string(tokenizers::keys::kChatTemplate, learns_conversations ? kChatMl : kJoinedMessages);
}

}  // namespace

bool is_config(const std::string& path) { return path.ends_with(".json"); }

std::pair<Checkpoint, NewLayers> open_new_model(const std::string& path, bool learns_conversations) {
  constexpr double kUsualDeviation = 0.02;
  CheckpointIndex index;
  Checkpoint& checkpoint = index.header;
  checkpoint.config = std::make_shared<const Json>(Json::read(path));
  const Json& config = *checkpoint.config;
  const Family& family = new_family_of(config);
  Conversion conversion(config, family, index);
  NewLayers layers = {conversion.run(),
                      static_cast<float>(conversion.config().positive("initializer_range", kUsualDeviation))};
  if (layers.layout.ternary == Ternary::kNo && config.has("quantization_config"))
    fail(Fault::kUnsupported, "a new model's \"quantization_config\" can only be BitNet's");
  refuse_unread_keys(config);

  hub::Folder folder(std::filesystem::absolute(path).parent_path());
  layers.layout.tokens.rows = add_tokenizer(folder, config, layers.layout, checkpoint.metadata);
  add_chat_template(learns_conversations, checkpoint.metadata);
  checkpoint.metadata.set_integer(text("{}.vocab_size", family.architecture), layers.layout.tokens.rows);
  checkpoint.files = folder.files();
  checkpoint.files.push_back(path);
  for (const auto& [name, pending] : index.tensors) checkpoint.tensors[name] = pending.read();
  return {std::move(checkpoint), std::move(layers)};
}

}  // namespace doppio::models
