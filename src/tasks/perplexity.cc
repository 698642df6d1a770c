#include "tasks/perplexity.h"

#include <cmath>

namespace doppio::tasks {
namespace {

constexpr int64_t kUsualChunk = 512;
constexpr int64_t kShortestChunk = 4;

// The sum over the tokens after chunk[first].
double score_chunk(const ChatModel& model, std::span<const int32_t> chunk, int64_t first,
                   const RunOptions& options) {
  const Tensor logits = model.logits(chunk, first, options);
  const size_t vocabulary = logits.shape()[1];
  double sum = 0;
  for (int64_t index = first; index + 1 < std::ssize(chunk); ++index)
    sum -= generate::score_token({logits.data<float>() + (index - first) * vocabulary, vocabulary},
                                 chunk[index + 1], 0)
               .own.value;
  if (!std::isfinite(sum)) fail(Fault::kInvalidFile, "its logits are not finite");
  return sum;
}

}  // namespace

Perplexity measure_perplexity(const ChatModel& model, std::span<const int32_t> tokens,
                              const PerplexityOptions& options) {
  const int64_t context = model.decoder().budget().cache.context;
  const int64_t length = options.chunk_length != 0 ? options.chunk_length : std::min(kUsualChunk, context);
  if (length < kShortestChunk || length > context)
    reject("a chunk must have from {} tokens to the context's {}, not {}", kShortestChunk, context, length);
  if (std::ssize(tokens) < length)
    reject("the text's {} tokens do not fill one chunk of {}", tokens.size(), length);

  Perplexity result = {
      .value = 0, .chunks = 0, .total_chunks = std::ssize(tokens) / length, .scored_tokens = 0};
  if (options.max_chunks > 0) result.total_chunks = std::min(result.total_chunks, options.max_chunks);
  const std::optional<int32_t> opening =
      model.has_tokenizer() ? opening_token(model.tokenizer(), tokens) : std::nullopt;
  const int64_t first = length / 2;
  for (double sum = 0; result.chunks < result.total_chunks;) {
    const auto start = tokens.begin() + result.chunks++ * length;
    std::vector<int32_t> chunk(start, start + length);
    chunk[0] = opening.value_or(chunk[0]);
    sum += score_chunk(model, chunk, first, options.run);
    result.scored_tokens += length - first - 1;
    result.value = std::exp(sum / static_cast<double>(result.scored_tokens));
    options.progress(result);
  }
  return result;
}

}  // namespace doppio::tasks
