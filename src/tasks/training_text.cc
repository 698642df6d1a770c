#include "tasks/training_text.h"

#include "tasks/chat.h"
#include "tasks/reply_samples.h"

namespace doppio::tasks {
namespace {

constexpr int64_t kUsualContext = 512;

// Every token but the first is a target once.
void cut_text(const tokenizers::Tokenizer& tokenizer, const models::Dimensions& sizes,
              const TrainingText& training, train::Job& job) {
  const std::vector<int32_t> tokens = tokenizer.encode(training.text, true);
  if (tokens.size() < 2) reject("the text needs at least 2 tokens, but has {}", tokens.size());
  const int64_t length =
      training.context != 0 ? training.context
                            : std::min({kUsualContext, sizes.usual_context, std::ssize(tokens) - int64_t{1}});
  const Shape shape = {ceil_div(std::ssize(tokens) - 1, length), length};
  std::vector<int32_t> inputs(tokens.begin(), tokens.end() - 1);
  std::vector<int32_t> targets(tokens.begin() + 1, tokens.end());
  inputs.resize(element_count(shape), tokens.back());
  targets.resize(element_count(shape), train::kIgnoredLabel);
  if (const std::optional<int32_t> opening = opening_token(tokenizer, tokens)) {
    for (int64_t sample = 0; sample < shape[0]; ++sample) inputs[sample * length] = *opening;
  }
  job.inputs = {{"tokens", "the text", Tensor::from(inputs, shape)}};
  job.targets = {"targets", "the text", Tensor::from(targets, shape)};
}

// The inputs are all of a sample's tokens but its last, and the targets those but its first.
void tabulate_replies(const std::vector<ReplySample>& samples, train::Job& job) {
  int64_t length = 0;
  for (const ReplySample& sample : samples) length = std::max(length, std::ssize(sample.tokens) - 1);
  std::vector<int32_t> inputs;
  std::vector<int32_t> targets;
  for (const ReplySample& sample : samples) {
    for (int64_t next = 1; next <= length; ++next) {
      const bool is_padding = next >= std::ssize(sample.tokens);
      inputs.push_back(is_padding ? sample.tokens.back() : sample.tokens[next - 1]);
      targets.push_back(!is_padding && sample.is_learnt[next] ? sample.tokens[next] : train::kIgnoredLabel);
    }
  }
  const Shape shape = {std::ssize(samples), length};
  job.inputs = {{"tokens", "the conversations", Tensor::from(inputs, shape)}};
  job.targets = {"targets", "the conversations", Tensor::from(targets, shape)};
}

// Nothing is cut unless a context was chosen.
void cut_conversations(const models::Checkpoint& checkpoint, const tokenizers::Tokenizer& tokenizer,
                       const models::Dimensions& sizes, const TrainingText& training, train::Job& job) {
  const std::optional<chat::ChatTemplate> chat_template =
      chat::ChatTemplate::load(checkpoint.metadata, tokenizer);
  const size_t longest = (training.context != 0 ? training.context : sizes.trained_context) + 1;
  std::vector<ReplySample> samples;
  size_t shortened = 0;
  size_t dropped = 0;
  const auto add = [&](const TrainingConversation& conversation) {
    for (ReplySample& sample : cut_replies(conversation, tokenizer, chat_template)) {
      if (sample.tokens.size() > longest && training.context == 0)
        reject("it has {} tokens, but the model takes {}; choose a context to cut it to",
               sample.tokens.size(), sizes.trained_context);
      const bool is_cut = sample.tokens.size() > longest;
      sample.tokens.resize(std::min(sample.tokens.size(), longest));
      sample.is_learnt.resize(sample.tokens.size());
      const bool has_reply = std::ranges::count(sample.is_learnt, true) > 0;
      (has_reply ? shortened : dropped) += is_cut ? 1 : 0;
      if (has_reply) samples.push_back(std::move(sample));
    }
  };
  within("the conversations", [&] { read_conversations(training.text, add); });
  if (samples.empty()) reject("no reply starts within the context of {} tokens", training.context);
  if (shortened + dropped > 0 && training.notice) {
    training.notice(text("the context of {} tokens cuts {} of {} samples short, and leaves no reply in {}",
                         training.context, shortened, samples.size() + dropped, dropped));
  }
  tabulate_replies(samples, job);
}

}  // namespace

int64_t cut_samples(const models::Checkpoint& checkpoint, const TrainingText& training, train::Job& job) {
  const models::Dimensions sizes = models::Dimensions::read(checkpoint);
  if (training.context > sizes.trained_context)
    reject("the context can be at most the model's own, {} tokens", sizes.trained_context);
  if (!tokenizers::Tokenizer::is_in(checkpoint.metadata)) fail(Fault::kUnsupported, "it has no tokeniser");
  const tokenizers::Tokenizer tokenizer = tokenizers::Tokenizer::load(checkpoint.metadata, training.notice);
  if (training.has_conversations)
    cut_conversations(checkpoint, tokenizer, sizes, training, job);
  else
    cut_text(tokenizer, sizes, training, job);
  return job.targets.array.shape()[1];
}

}  // namespace doppio::tasks
