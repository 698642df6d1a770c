#include "cli/flags/model_flags.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cli/flags/flags.h"
#include "cli/output/display.h"
#include "cli/output/download.h"
#include "cli/usage_error.h"

namespace doppio::cli {
namespace {

constexpr std::array<std::pair<std::string_view, Precision>, 6> kPrecisions = {{
    {"model", DOPPIO_PRECISION_MODEL},
    {"fp32", DOPPIO_PRECISION_FP32},
    {"fp16", DOPPIO_PRECISION_FP16},
    {"bf16", DOPPIO_PRECISION_BF16},
    {"tf32", DOPPIO_PRECISION_TF32},
    {"fp8", DOPPIO_PRECISION_FP8},
}};

Precision precision_from_flag() {
  for (const auto& [name, precision] : kPrecisions) {
    if (name == FLAGS_precision) return precision;
  }
  throw UsageError("--precision needs one of " + describe_flag("precision").suggestions + ", but got \"" +
                   FLAGS_precision + '"');
}

}  // namespace

uint64_t memory_limit_from_flag() { return FLAGS_memory_limit * kMebibyte; }

ModelOptions model_options_from_flags() {
  ModelOptions options;
  if (was_given("device")) options.device = FLAGS_device;
  options.threads = FLAGS_threads;
  options.precision = precision_from_flag();
  options.reference = FLAGS_reference;
  options.memory_limit = memory_limit_from_flag();
  options.nesting_limit = FLAGS_nesting_limit;
  options.engine_dir = FLAGS_engine_dir;
  options.ignore_engines = FLAGS_no_engine;
  options.notice = print_note;
  options.download = show_download;
  return options;
}

void prefer_gpu(ModelOptions& options) {
  if (was_given("device")) return;
  options.device = "auto";
  options.notice = [](const auto& message) {
    if (std::string_view(message) != "the device is cpu") print_note(message);
  };
}

}  // namespace doppio::cli
