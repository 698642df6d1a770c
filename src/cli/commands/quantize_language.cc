// doppio quantize, for a language model.

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/model_flags.h"
#include "cli/inputs/text.h"
#include "cli/interruption.h"
#include "cli/output/display.h"
#include "cli/output/progress_bar.h"
#include "cli/usage_error.h"

namespace doppio::cli {
namespace {

QuantizeOptions read_language_quantize_flags(Operands operands) {
  const std::string types = describe_flag("type").suggestions;
  std::string type = FLAGS_type;
  std::ranges::transform(type, type.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (std::ranges::count(split(types, ' '), type) == 0) {
    throw UsageError(fmt::format("--type needs one of {}, but got \"{}\"", types, FLAGS_type));
  }
  if (type == "int8")
    throw UsageError("a language model needs a --type: " + types.substr(types.find(' ') + 1));
  if (operands.size() > 2) throw UsageError("samples are for ONNX models and --type int8");
  for (const char* flag : {"dynamic", "shape", "memory-limit", "nesting-limit"}) {
    if (was_given(flag)) throw UsageError(fmt::format("--{} is for ONNX models and --type int8", flag));
  }

  const int budgets = (was_given("bits") ? 1 : 0) + (was_given("max-error") ? 1 : 0);
  if (type != "adaptive" && budgets != 0) throw UsageError("--bits and --max-error need --type adaptive");
  if (type == "adaptive" && (budgets != 1 || FLAGS_bits + FLAGS_max_error == 0)) {
    throw UsageError("--type adaptive needs either --bits or --max-error, above 0");
  }
  return {type,          {},           model_options_from_flags(), FLAGS_bits, FLAGS_max_error, nullptr,
          FLAGS_imatrix, FLAGS_adapter};
}

class QuantizeReport {
 public:
  void add(const QuantizeProgress& step) {
    tensors_.set(step.tensor,
                 Json::object({{"type", step.type}, {"bytes", step.bytes}, {"error", step.error}}));
    Total& total = totals_[step.type];
    total = {total.tensors + 1, total.weights + step.weights, total.bytes + step.bytes,
             std::max(total.error, step.error)};
    weights_ += step.weights;
    bytes_ += step.bytes;
  }

  void print(const std::string& path, bool json) const {
    const uintmax_t size = std::filesystem::file_size(path);
    const double bits = 8 * static_cast<double>(bytes_) / static_cast<double>(weights_);
    if (json) {
      print_json(
          Json::object({{"path", path}, {"bytes", size}, {"bits_per_weight", bits}, {"tensors", tensors_}}));
      return;
    }
    display("Wrote {}: {:.1f} MiB, {:.2f} bits a weight\n", path, static_cast<double>(size) / kMebibyte,
            bits);
    display("  {:<9}{:>8}{:>10}{:>15}\n", "type", "tensors", "MiB", "largest error");
    for (const auto& [type, total] : totals_) {
      display("  {:<9}{:>8}{:>10.1f}{:>14.2f}%\n", type, total.tensors,
              static_cast<double>(total.bytes) / kMebibyte, 100 * total.error);
    }
  }

 private:
  struct Total {
    int tensors = 0;
    uint64_t weights = 0;
    uint64_t bytes = 0;
    double error = 0;
  };

  Json tensors_ = Json::object();
  std::map<std::string, Total> totals_;
  uint64_t weights_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace

int quantize_language_model(Operands operands) {
  QuantizeOptions options = read_language_quantize_flags(operands);
  ProgressBar bar;
  QuantizeReport report;
  options.progress = [&](const QuantizeProgress& step) {
    if (step.tensor != nullptr) report.add(step);
    bar.show(step.fraction);
    return Interruption::has_happened();
  };

  // On a file system without nameless files, the library must get to remove the one that it is writing.
  const Interruption interruption;
  try {
    doppio::quantize(operands[0], operands[1], options);
  } catch (const Error&) {
    bar.wipe();
    Interruption::deliver();
    throw;
  }
  bar.wipe();
  report.print(operands[1], FLAGS_json);
  return kExitDone;
}

}  // namespace doppio::cli
