// doppio perplexity

#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/language_flags.h"
#include "cli/inputs/text.h"
#include "cli/output/display.h"
#include "cli/output/progress_bar.h"
#include "cli/usage_error.h"

namespace doppio::cli {
namespace {

constexpr uint32_t kUsualChunk = 512;
constexpr uint32_t kShortestChunk = 4;

struct PerplexityFlags {
  LanguageOptions model;  // Its context is a chunk.
  uint32_t max_chunks;
  bool json;
};

PerplexityFlags read_perplexity_flags() {
  LanguageOptions model = language_options_from_flags();
  if (model.context == 0) model.context = kUsualChunk;
  if (model.context < kShortestChunk)
    throw UsageError(fmt::format("--context must be at least {}", kShortestChunk));
  return {model, FLAGS_chunks, FLAGS_json};
}

Perplexity measure_with_bar(const LanguageModel& model, const Tokens& tokens, PerplexityOptions options) {
  ProgressBar bar;
  options.progress = [&](const Perplexity& so_far) {
    bar.show(static_cast<double>(so_far.chunks) / static_cast<double>(so_far.total_chunks),
             fmt::format("{:.4f}", so_far.perplexity));
    return false;
  };
  return model.perplexity(tokens, options);
}

}  // namespace

int perplexity(Operands operands) {
  const PerplexityFlags flags = read_perplexity_flags();
  const uint32_t length = flags.model.context;
  const std::string text = read_document(operands[1]);
  const LanguageModel model = LanguageModel::load(operands[0], flags.model);
  const Tokens tokens = encode_document(model, text, operands[1]);
  if (tokens.size() < length) {
    throw std::runtime_error(
        fmt::format("{}: its {} tokens do not fill one chunk of {}; give more text or a smaller --context",
                    operands[1], tokens.size(), length));
  }

  const Perplexity result = measure_with_bar(model, tokens, {length, flags.max_chunks});
  if (flags.json) {
    print_json(Json::object({{"perplexity", result.perplexity},
                             {"chunks", result.chunks},
                             {"scored_tokens", result.scored_tokens},
                             {"tokens", tokens.size()}}));
  } else {
    display("Perplexity {:.4f} ({} chunks of {} from {} tokens; {} scored)\n", result.perplexity,
            result.chunks, length, tokens.size(), result.scored_tokens);
  }
  return kExitDone;
}

}  // namespace doppio::cli
