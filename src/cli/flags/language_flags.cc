#include "cli/flags/language_flags.h"

#include <fmt/format.h>

#include <charconv>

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

std::vector<uint64_t> gpu_memory_from_flag() {
  std::vector<uint64_t> sizes;
  if (!was_given("gpu-memory")) return sizes;
  const char* end = FLAGS_gpu_memory.data() + FLAGS_gpu_memory.size();
  for (const char* next = FLAGS_gpu_memory.data();; ++next) {
    uint32_t size = 0;
    next = std::from_chars(next, end, size).ptr;
    if (size == 0 || (next != end && *next != ','))
      throw UsageError("--gpu-memory needs whole numbers of MiB, as in 8000 or 8000,4000, but got \"" +
                       FLAGS_gpu_memory + '"');
    sizes.push_back(size * kMebibyte);
    if (next == end) return sizes;
  }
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
          FLAGS_projector,
          FLAGS_draft,
          gpu_memory_from_flag(),
          FLAGS_cpu_layers,
          FLAGS_no_ttt};
}

std::vector<std::string_view> with_language_flags(std::vector<std::string_view> flags) {
  flags.insert(flags.end(), {"adapter", "context", "cache", "device", "threads", "precision", "reference",
                             "memory-limit", "gpu-memory", "cpu-layers", "no-ttt", "json"});
  return flags;
}

LanguageOptions outline_options_from_flags() {
  LanguageOptions options = {model_options_from_flags()};
  options.model.allow_unsupported = true;
  return options;
}

}  // namespace doppio::cli
