// A language model with its tokeniser and chat template: from a text or a conversation to generated text.
#pragma once

#include "generate/scheduler.h"
#include "models/suggested_sampling.h"
#include "tasks/image_encoder.h"
#include "text/chat/chat_template.h"
#include "text/infill.h"
#include "text/text_stream.h"
#include "text/tokenizer/tokenizer.h"

namespace doppio::tasks {

struct Prompt {
  std::vector<int32_t> tokens;
  std::vector<generate::PromptImage> images = {};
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
             const generate::CacheOptions& cache, const ModelOptions& options, Backends backends);

  bool has_tokenizer() const { return tokenizer_.has_value(); }
  bool has_chat_template() const { return chat_template_ || template_failure_; }
  bool takes_images() const { return image_encoder_ != nullptr; }
  const std::optional<Infill>& infill() const { return infill_; }
  const models::SuggestedSampling& suggested_sampling() const { return suggested_sampling_; }

  // Each fails if the model has none.
  const tokenizers::Tokenizer& tokenizer() const;
  const chat::ChatTemplate& chat_template() const;
  const ImageEncoder& image_encoder() const;
  const generate::Decoder& decoder() const;
  generate::Scheduler& scheduler() const;

  // Row i scores the token after tokens[first + i].
  Tensor logits(std::span<const int32_t> tokens, int64_t first, const RunOptions& options) const;
  Tensor logits(Prompt prompt, int64_t first, const RunOptions& options) const;

 private:
  void expect_started() const;

  models::SuggestedSampling suggested_sampling_;
  std::optional<tokenizers::Tokenizer> tokenizer_;
  std::optional<Infill> infill_;
  std::optional<chat::ChatTemplate> chat_template_;
  std::exception_ptr template_failure_;  // A template that cannot be read hinders only its own use.
  std::unique_ptr<const ImageEncoder> image_encoder_;
  std::exception_ptr image_failure_;  // Why there is none.
  std::unique_ptr<generate::Decoder> decoder_;
  std::unique_ptr<generate::Scheduler> scheduler_;
};

// One thread at a time may use one. Its model must outlive it.
class Generation {
 public:
  struct Options {
    std::vector<std::string> stops;
    bool ignores_end;  // Of the model's own tokens and strings that end a text.
    bool is_reply;     // The text starts afresh, so it lacks the space that starts a first token.
  };

  struct Piece {
    int32_t token;
    std::string text;  // Whole characters, and no part of a stop string.
    generate::Finish finish;
    int64_t reused_tokens;
    std::string stop;  // The stop string that it completes.
    std::optional<generate::Score> score;
    std::vector<generate::Score> prompt_scores;
  };

  // Queues the request; nothing runs yet.
  Generation(const ChatModel& model, generate::Request request, const Options& options);

  // Absent after the last. After a cancellation it may be called again.
  std::optional<Piece> next(const RunOptions& options);

 private:
  const ChatModel& model_;
  TextStream stream_;
  generate::Scheduler::Handle sequence_;  // Null once it has ended.
  int64_t delivered_ = 0;
};

// The token that the model wants before every text, if `tokens` start with it. A text that is cut into parts
// needs it at the start of each.
std::optional<int32_t> opening_token(const tokenizers::Tokenizer& tokenizer, std::span<const int32_t> tokens);

}  // namespace doppio::tasks
