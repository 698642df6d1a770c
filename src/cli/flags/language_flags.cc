#include "cli/flags/language_flags.h"

#include <fmt/format.h>

#include <random>

#include "cli/flags/flags.h"
#include "cli/flags/model_flags.h"
#include "cli/usage_error.h"

namespace doppio::cli {
namespace {

doppio_dtype cache_from_flag() {
  if (FLAGS_cache.empty()) return DOPPIO_UNDEFINED;
  if (FLAGS_cache == "fp16") return DOPPIO_FLOAT16;
  if (FLAGS_cache == "int8") return DOPPIO_INT8;
  if (FLAGS_cache == "fp32") return DOPPIO_FLOAT32;
  throw UsageError(fmt::format("--cache needs one of {}, but got \"{}\"", describe_flag("cache").suggestions,
                               FLAGS_cache));
}

}  // namespace

LanguageOptions language_options_from_flags() {
  refuse_flags({"nesting-limit"}, "a language model");
  refuse_zero("context", FLAGS_context);
  refuse_zero("batch", FLAGS_batch);
  return {model_options_from_flags(),
          FLAGS_context,
          FLAGS_batch,
          cache_from_flag(),
          FLAGS_adapter,
          0,
          FLAGS_projector};
}

GenerationOptions generation_options_from_flags() {
  refuse_zero("max-tokens", FLAGS_max_tokens);
  refuse_zero("top-p", FLAGS_top_p);
  refuse_zero("repeat-penalty", FLAGS_repeat_penalty);
  refuse_zero("penalty-window", FLAGS_penalty_window);
  return {.max_tokens = FLAGS_max_tokens,
          .temperature = static_cast<float>(FLAGS_temperature),
          .top_k = FLAGS_top_k,
          .top_p = static_cast<float>(FLAGS_top_p),
          .min_p = static_cast<float>(FLAGS_min_p),
          .repeat_penalty = static_cast<float>(FLAGS_repeat_penalty),
          .presence_penalty = static_cast<float>(FLAGS_presence_penalty),
          .frequency_penalty = static_cast<float>(FLAGS_frequency_penalty),
          .penalty_window = FLAGS_penalty_window,
          .seed = was_given("seed") ? FLAGS_seed : std::random_device()(),
          .stops = every_value("stop"),
          .ignore_end = FLAGS_ignore_end};
}

LanguageOptions outline_options_from_flags() {
  LanguageOptions options = {model_options_from_flags()};
  options.model.allow_unsupported = true;
  return options;
}

}  // namespace doppio::cli
