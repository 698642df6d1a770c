// doppio perplexity

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/language_flags.h"
#include "cli/inputs/text.h"
#include "cli/output/display.h"
#include "cli/usage_error.h"

namespace doppio::cli {
namespace {

constexpr uint32_t kUsualChunk = 512;
constexpr uint32_t kShortestChunk = 4;

// Minus the logarithm of the probability that the logits give `token`.
double surprise(std::span<const float> logits, int32_t token) {
  const float largest = *std::max_element(logits.begin(), logits.end());
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  return std::log(total) + largest - logits[token];
}

struct Scores {
  double sum = 0;
  size_t count = 0;

  double perplexity() const { return std::exp(sum / static_cast<double>(count)); }

  // The first half of a chunk is only context.
  void add(const LanguageModel& model, const Tokens& chunk) {
    const size_t first = chunk.size() / 2;
    const size_t vocabulary = model.info().vocabulary_size;
    const Tensor logits = model.logits(chunk, first);
    for (size_t index = first; index + 1 < chunk.size(); ++index, ++count) {
      sum += surprise({logits.data<float>() + (index - first) * vocabulary, vocabulary}, chunk[index + 1]);
    }
  }
};

}  // namespace

int perplexity(Operands operands) {
  LanguageOptions options = language_options_from_flags();
  if (options.context == 0) options.context = kUsualChunk;
  const size_t length = options.context;
  if (length < kShortestChunk) throw UsageError(fmt::format("--context must be at least {}", kShortestChunk));

  const std::string text = read_document(operands[1]);
  const LanguageModel model = LanguageModel::load(operands[0], options);
  const Tokens tokens = encode_document(model, text, operands[1]);
  size_t chunks = tokens.size() / length;
  if (chunks == 0) {
    throw std::runtime_error(
        fmt::format("{}: its {} tokens do not fill one chunk of {}; give more text or a smaller --context",
                    operands[1], tokens.size(), length));
  }
  if (FLAGS_chunks > 0) chunks = std::min<size_t>(chunks, FLAGS_chunks);

  // A model that wants a token before every text gets it before every chunk.
  const Tokens around = model.encode("");
  const bool has_opening = !around.empty() && around.front() == tokens.front();
  const bool shows_progress = isatty(STDERR_FILENO) != 0;
  Scores scores;
  for (size_t index = 0; index < chunks; ++index) {
    Tokens chunk(&tokens[index * length], &tokens[index * length] + length);
    if (has_opening) chunk.front() = around.front();
    scores.add(model, chunk);
    if (shows_progress) display(stderr, "\rChunk {} of {}: {:.4f} ", index + 1, chunks, scores.perplexity());
  }
  if (shows_progress) display(stderr, "\n");
  if (!std::isfinite(scores.sum)) throw std::runtime_error(operands[0] + ": its logits are not finite");

  if (FLAGS_json) {
    print_json(Json::object({{"perplexity", scores.perplexity()},
                             {"chunks", chunks},
                             {"scored_tokens", scores.count},
                             {"tokens", tokens.size()}}));
  } else {
    display("Perplexity {:.4f} ({} chunks of {} from {} tokens; {} scored)\n", scores.perplexity(), chunks,
            length, tokens.size(), scores.count);
  }
  return kExitDone;
}

}  // namespace doppio::cli
