// doppio quantize

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/model_flags.h"
#include "cli/inputs/inputs.h"
#include "cli/output/display.h"
#include "cli/output/download.h"
#include "cli/usage_error.h"
#include "core/file_ledger.h"

namespace doppio::cli {
namespace {

namespace fs = std::filesystem;

struct QuantizeFlags {
  ModelOptions model;
  bool is_dynamic;
  std::string shapes;
  bool json;
};

QuantizeFlags read_quantize_flags() {
  refuse_flags({"imatrix", "adapter"}, "an ONNX model");
  if (was_given("bits") || was_given("max-error"))
    throw UsageError("--bits and --max-error need --type adaptive");
  return {model_options_from_flags(), FLAGS_dynamic, FLAGS_shape, FLAGS_json};
}

// <input>.npy or input_<position>.pb, for each of the model's inputs.
std::vector<std::string> files_of_sample(const Model& model, const fs::path& folder) {
  std::vector<std::string> operands;
  size_t position = 0;
  for (const Port* port : model.inputs()) {
    const fs::path named = folder.string() + "/" + port->name + ".npy";
    const fs::path numbered = folder / fmt::format("input_{}.pb", position++);
    if (exists(named) || exists(numbered)) {
      operands.push_back(fmt::format("{}={}", port->name, (exists(named) ? named : numbered).string()));
    } else if (port->is_optional == 0) {
      throw std::runtime_error(fmt::format("there is neither {} nor {}", named.string(), numbered.string()));
    }
  }
  return operands;
}

// A folder is a sample, as is a .npz of several arrays. So is each file if the model has one input, and
// otherwise all the files together.
std::vector<Tensors> read_samples(const Model& model, const std::string& path, Operands operands,
                                  uint64_t memory_limit) {
  std::vector<Tensors> samples;
  std::vector<std::string> files;
  for (const std::string& operand : operands) {
    std::error_code ignored;
    if (fs::is_directory(operand, ignored)) {
      samples.push_back(read_inputs(model, path, files_of_sample(model, operand), memory_limit));
    } else if (model.inputs().size() == 1 || arrays_in(operand).size() > 1) {
      samples.push_back(read_inputs(model, path, {&operand, 1}, memory_limit));
    } else {
      files.push_back(operand);
    }
  }
  if (!files.empty()) samples.push_back(read_inputs(model, path, files, memory_limit));
  return samples;
}

// How far one output of the new model is from the original's, over all the samples.
class Deviation {
 public:
  void add(const Tensor& original, const Tensor& quantized) {
    // A shape that depends on the data may have changed.
    is_comparable_ = is_comparable_ && original.shape() == quantized.shape();
    if (!is_comparable_) return;
    const Tensor wanted = original.convert(DOPPIO_FLOAT64);
    const Tensor found = quantized.convert(DOPPIO_FLOAT64);
    const double* expected = wanted.data<double>();
    const double* actual = found.data<double>();
    for (size_t index = 0, size = wanted.size(); index < size; ++index) {
      if (actual[index] == expected[index] && std::isinf(actual[index])) continue;
      const double difference = actual[index] - expected[index];
      error_squares_ += difference * difference;
      squares_ += expected[index] * expected[index];
      largest_ = std::max(largest_, std::abs(difference));
    }
  }

  double relative() const {
    if (!is_comparable_) return NAN;
    return error_squares_ == 0 ? 0 : std::sqrt(error_squares_ / squares_);
  }

  double largest() const { return is_comparable_ ? largest_ : NAN; }

 private:
  double error_squares_ = 0;
  double squares_ = 0;
  double largest_ = 0;
  bool is_comparable_ = true;
};

using Deviations = std::map<std::string, Deviation>;

Deviations compare(const std::vector<Tensors>& expected, const Model& model,
                   const std::vector<Tensors>& samples) {
  constexpr DType kFloats[] = {DOPPIO_FLOAT32, DOPPIO_FLOAT16, DOPPIO_BFLOAT16, DOPPIO_FLOAT64};
  Deviations deviations;
  for (size_t index = 0; index < samples.size(); ++index) {
    for (const auto& [name, actual] : model.run(samples[index])) {
      if (std::ranges::count(kFloats, actual.dtype()) != 0)
        deviations[name].add(expected[index][name], actual);
    }
  }
  return deviations;
}

void report(const std::string& path, bool is_calibrated, size_t sample_count, const Deviations& deviations,
            bool json) {
  const char* method = is_calibrated ? "calibrated" : "dynamic";
  const uintmax_t bytes = fs::file_size(path);
  if (json) {
    Json errors = Json::object();
    for (const auto& [name, deviation] : deviations) {
      errors.set(name, Json::object({{"relative", deviation.relative()}, {"largest", deviation.largest()}}));
    }
    print_json(Json::object({{"path", path},
                             {"bytes", bytes},
                             {"method", method},
                             {"samples", sample_count},
                             {"errors", errors}}));
    return;
  }

  display("Wrote {}: {} int8, {:.1f} MiB\n", path, method, static_cast<double>(bytes) / kMebibyte);
  display("Error on {}:\n", sample_count == 0
                                ? "a generated input"
                                : fmt::format("{} sample{}", sample_count, sample_count == 1 ? "" : "s"));
  for (const auto& [name, deviation] : deviations) {
    display("  {}: {:.2f}% of its norm, and at most {:.3g} in one value\n", name, 100 * deviation.relative(),
            deviation.largest());
  }
}

// When OUT is forgotten, the first sample stands in its place.
void check_is_no_sample(const fs::path& output) {
  if (!fs::exists(output)) return;
  if (!fs::is_regular_file(output)) throw std::runtime_error(output.string() + " is not a regular file");
  try {
    const FileLedger::OwnState not_an_input;
    if (list_arrays(output).empty()) load_tensor(output);
  } catch (const Error&) {
    return;
  }
  throw std::runtime_error(
      output.string() + " holds a tensor, so it is an input; write elsewhere: OUT comes before the samples");
}

}  // namespace

int quantize(Operands operands) {
  const doppio_need need = operands[1].ends_with(".onnx") ? DOPPIO_NEED_ONNX_FILE : DOPPIO_NEED_ANY_MODEL;
  if (operands[1].ends_with(".gguf") || FLAGS_type != "int8" ||
      is_language_model(fetch_model(operands[0], need))) {
    return quantize_language_model(operands);
  }
  const QuantizeFlags flags = read_quantize_flags();
  const std::string& path = operands[0];
  const std::string& output_path = operands[1];
  check_is_no_sample(output_path);

  QuantizeOptions options = {"int8", {}, flags.model};
  const Model original = Model::load(path, options.model);
  std::vector<Tensors> samples = read_samples(original, path, operands.subspan(2), flags.model.memory_limit);
  const size_t sample_count = samples.size();
  if (!flags.is_dynamic) options.samples = samples;
  if (samples.empty()) generate_missing_inputs(original, path, samples.emplace_back(), flags.shapes);

  // A bad sample fails here, before anything is written.
  std::vector<Tensors> expected;
  expected.reserve(samples.size());
  for (const Tensors& sample : samples) expected.push_back(original.run(sample));

  doppio::quantize(path, output_path, options);
  const Deviations deviations = compare(expected, Model::load(output_path, options.model), samples);
  report(output_path, !options.samples.empty(), sample_count, deviations, flags.json);
  return kExitDone;
}

}  // namespace doppio::cli
