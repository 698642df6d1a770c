// A language model with its tokeniser and chat template.
#pragma once

#include "generate/scheduler.h"
#include "models/suggested_sampling.h"
#include "tasks/image_encoder.h"
#include "tasks/state/model_identity.h"
#include "text/chat/chat_template.h"
#include "text/chat/grammar_cache.h"
#include "text/infill.h"
#include "text/tokenizer/tokenizer.h"

namespace doppio::chat {
struct ReplyRules;
}

namespace doppio::tasks {

struct Prompt {
  std::vector<int32_t> tokens;
  std::vector<generate::PromptImage> images = {};
  std::shared_ptr<const chat::ReplyRules> reply = nullptr;  // Of a conversation.
};

// Where guesses at the next tokens come from. A head or a model is used beside n-grams.
struct DraftSource {
  enum Kind { kNone, kNgrams, kHead, kModel };

  Kind kind = kNone;
  std::unique_ptr<generate::Decoder> model = nullptr;

  models::Part part() const { return kind == kHead ? models::Part::kWithDraftHead : models::Part::kWhole; }
};

// Any number of threads may use one at once.
class ChatModel {
 public:
  // It can tokenise, but not run before start().
  ChatModel(const models::Checkpoint& checkpoint, const ModelOptions& options);
  ChatModel(const ChatModel&) = delete;
  ChatModel& operator=(const ChatModel&) = delete;

  // Before start(): gives `checkpoint` the projector in this GGUF file or, if that is empty, the one that it
  // has in or beside `path`. Only a file that was named must be usable.
  void attach_projector(const std::string& path, const std::string& projector_path,
                        models::Checkpoint& checkpoint, const ModelOptions& options,
                        std::function<Backends()> create_backends);

  void start(const models::Checkpoint& checkpoint, const models::Adapter& adapter,
             generate::CacheOptions cache, const ModelOptions& options, Backends backends,
             DraftSource drafts);

  // Before start(): the decoder of a model that is to draft for this one, which is `own`. Fails unless the
  // two have the same tokens.
  std::unique_ptr<generate::Decoder> load_draft_model(const models::Checkpoint& draft,
                                                      const models::Checkpoint& own,
                                                      generate::CacheOptions cache, ModelOptions options,
                                                      Backends backends) const;

  bool has_tokenizer() const { return tokenizer_.has_value(); }
  bool has_chat_template() const { return chat_template_ || template_failure_; }
  bool calls_tools() const { return chat_template_ && chat_template_->calls_tools(); }
  bool reasons() const { return chat_template_ && chat_template_->reasons(); }
  bool takes_images() const { return image_encoder_ != nullptr; }
  const std::optional<Infill>& infill() const { return infill_; }
  const models::SuggestedSampling& suggested_sampling() const { return suggested_sampling_; }

  // Each fails if the model has none.
  const tokenizers::Tokenizer& tokenizer() const;
  const chat::ChatTemplate& chat_template() const;
  chat::GrammarCache& grammars() const;
  const ImageEncoder& image_encoder() const;
  const generate::Decoder& decoder() const;
  generate::Scheduler& scheduler() const;
  const state::ModelIdentity& identity() const;

  // Row i scores the token after tokens[first + i].
  Tensor logits(std::span<const int32_t> tokens, int64_t first, const RunOptions& options) const;
  Tensor logits(Prompt prompt, int64_t first, const RunOptions& options) const;

 private:
  void expect_started() const;

  models::SuggestedSampling suggested_sampling_;
  std::optional<tokenizers::Tokenizer> tokenizer_;
  std::optional<Infill> infill_;
  mutable std::optional<chat::GrammarCache> grammars_;
  std::optional<chat::ChatTemplate> chat_template_;
  std::exception_ptr template_failure_;  // A template that cannot be read hinders only its own use.
  std::unique_ptr<const ImageEncoder> image_encoder_;
  std::exception_ptr image_failure_;  // Why there is none.
  std::unique_ptr<generate::Decoder> draft_model_;
  std::unique_ptr<generate::Decoder> decoder_;
  std::unique_ptr<generate::Scheduler> scheduler_;
  std::unique_ptr<const state::ModelIdentity> identity_;
};

// The token that the model wants before every text, if `tokens` start with it. A text that is cut into parts
// needs it at the start of each.
std::optional<int32_t> opening_token(const tokenizers::Tokenizer& tokenizer, std::span<const int32_t> tokens);

}  // namespace doppio::tasks
