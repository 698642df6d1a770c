// doppio build

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <set>

#include "cli/commands.h"
#include "cli/commands/measurement.h"
#include "cli/flags/flags.h"
#include "cli/flags/model_flags.h"
#include "cli/inputs/inputs.h"
#include "cli/inputs/text.h"
#include "cli/interruption.h"
#include "cli/output/display.h"
#include "cli/output/download.h"
#include "cli/output/progress_bar.h"
#include "cli/usage_error.h"

namespace doppio::cli {
namespace {

constexpr std::string_view kRangeMark = "..";
constexpr size_t kMostShapes = 256;

struct BuildFlags {
  BuildOptions build;
  std::string shapes;
  bool json;
};

BuildFlags read_build_flags() {
  return {{model_options_from_flags(), {}, FLAGS_force}, FLAGS_shape, FLAGS_json};
}

// The ends of a range such as "3..20", and the powers of two between them.
std::vector<int64_t> sizes_in(std::string_view range) {
  const auto parse = [&](std::string_view digits) {
    int32_t size = 0;
    const char* end = digits.data() + digits.size();
    return std::from_chars(digits.data(), end, size).ptr == end ? size : 0;
  };
  const size_t mark = range.find(kRangeMark);
  const int64_t first = parse(range.substr(0, mark));
  const int64_t last = parse(range.substr(mark + kRangeMark.size()));
  if (first < 1 || last < first)
    throw UsageError(fmt::format("--shape needs a range such as 1..64, but got \"{}\"", range));

  std::set<int64_t> sizes = {first, last};
  for (int64_t size = 1; size < last; size *= 2) sizes.insert(std::max(size, first));
  return {sizes.begin(), sizes.end()};
}

// A list of shapes for each input, with ranges. Ranges that are written alike move together.
class ShapeRanges {
 public:
  explicit ShapeRanges(const std::string& flag) {
    for (const std::string& assignment : split(flag, ',')) {
      const size_t equals = assignment.rfind('=');
      if (equals == std::string::npos)
        throw UsageError(fmt::format("--shape needs NAME=SIZES, but got \"{}\"", assignment));
      inputs_.push_back({assignment.substr(0, equals), split(assignment.substr(equals + 1), 'x')});
    }
  }

  // Without the inputs that this model lacks.
  ShapeRanges only_for(const Model& model) {
    ShapeRanges own("");
    for (Input& input : inputs_) {
      const auto is_named = [&](const Port* port) { return input.name == port->name; };
      if (std::ranges::none_of(model.inputs(), is_named)) continue;
      input.is_used = true;
      own.inputs_.push_back(input);
    }
    return own;
  }

  void check_all_used() const {
    for (const Input& input : inputs_) {
      if (!input.is_used)
        throw std::runtime_error(fmt::format("no model has an input named \"{}\"", input.name));
    }
  }

  // Each is like --shape, without ranges.
  void expand(std::vector<std::string>& shapes) const {
    const std::string range = first_range();
    if (range.empty()) {
      if (shapes.size() == kMostShapes)
        throw UsageError(fmt::format("--shape gives more than {} shapes", kMostShapes));
      shapes.push_back(spelled());
      return;
    }
    for (const int64_t size : sizes_in(range)) {
      ShapeRanges narrower = *this;
      for (Input& input : narrower.inputs_) std::ranges::replace(input.sizes, range, std::to_string(size));
      narrower.expand(shapes);
    }
  }

 private:
  struct Input {
    std::string name;
    std::vector<std::string> sizes;
    bool is_used = false;
  };

  std::string first_range() const {
    for (const Input& input : inputs_) {
      for (const std::string& size : input.sizes) {
        if (size.find(kRangeMark) != std::string::npos) return size;
      }
    }
    return {};
  }

  std::string spelled() const {
    std::string text;
    for (const Input& input : inputs_) {
      text += (text.empty() ? "" : ",") + input.name + '=';
      for (size_t axis = 0; axis < input.sizes.size(); ++axis)
        text += (axis == 0 ? "" : "x") + input.sizes[axis];
    }
    return text;
  }

  std::vector<Input> inputs_;
};

std::vector<std::string> models_in(const std::string& path) {
  std::vector<std::string> models;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(path)) {
    if (entry.path().extension() == ".onnx" && entry.is_regular_file()) models.push_back(entry.path());
  }
  if (models.empty()) throw std::runtime_error(path + ": there is no .onnx file in this folder");
  std::ranges::sort(models);
  return models;
}

// Only for its inputs' types, so the passes are left out.
Model outline_of(const std::string& path, ModelOptions options) {
  options.device = "cpu";
  options.precision = DOPPIO_PRECISION_MODEL;
  options.reference = true;
  return Model::load(path, options);
}

Json build_one(const std::string& path, const Model& outline, const ShapeRanges& ranges, Operands files,
               const BuildFlags& flags) {
  BuildOptions options = flags.build;
  std::vector<std::string> shapes;
  ranges.expand(shapes);
  for (const std::string& shape : shapes) {
    Tensors& sample =
        options.samples.emplace_back(read_inputs(outline, path, files, options.model.memory_limit));
    generate_missing_inputs(outline, path, sample, shape);
  }

  ProgressBar bar;
  options.progress = [&](double fraction) {
    bar.show(fraction);
    return Interruption::has_happened();
  };
  const Clock::time_point start = Clock::now();
  BuildResult result;
  try {
    const Interruption interruption;
    result = doppio::build(path, options);
  } catch (const Error&) {
    bar.wipe();
    Interruption::deliver();
    throw;
  }
  bar.wipe();
  Interruption::deliver();

  const double seconds = milliseconds_since(start) / 1000;
  if (!flags.json && result.was_up_to_date) display("{} is up to date\n", result.path);
  if (!flags.json && !result.was_up_to_date) display("Built {} in {:.1f} s\n", result.path, seconds);
  return Json::object(
      {{"model", path}, {"path", result.path}, {"up_to_date", result.was_up_to_date}, {"seconds", seconds}});
}

int build(Operands operands) {
  const BuildFlags flags = read_build_flags();
  const std::string found = find_model(operands[0]);
  const bool is_folder = std::filesystem::is_directory(found);
  const std::vector<std::string> paths =
      is_folder ? models_in(found) : std::vector{fetch_model(found, DOPPIO_NEED_ONNX_FILE)};
  if (paths.size() > 1 && operands.size() > 1)
    throw UsageError("input files are for one model, not for a folder of them");

  ShapeRanges ranges(flags.shapes);
  std::vector<Model> outlines;
  std::vector<ShapeRanges> own_ranges;
  for (const std::string& path : paths) {
    outlines.push_back(outline_of(path, flags.build.model));
    own_ranges.push_back(is_folder ? ranges.only_for(outlines.back()) : ranges);
  }
  if (is_folder) ranges.check_all_used();

  std::vector<Json> engines;
  for (size_t index = 0; index < paths.size(); ++index) {
    engines.push_back(
        build_one(paths[index], outlines[index], own_ranges[index], operands.subspan(1), flags));
  }
  if (flags.json) {
    Json report = engines.front();
    report.set("engines", engines);
    print_json(report);
  }
  return kExitDone;
}

}  // namespace

Command build_command() {
  return {
      .name = "build",
      .run = build,
      .operands = "MODEL [[NAME=]FILE]...",
      .fewest_operands = 1,
      .most_operands = SIZE_MAX,
      .summary = "tune a model for this machine, so that it starts at once",
      .description =
          "Times the kernels of an ONNX model, or of each one in a folder, and saves an engine that later "
          "commands find by themselves. It tunes for the shapes of the files and of --shape, where a size "
          "may be a range; a dynamic dimension that neither settles is 1. The engine still runs any shape.",
      .example = "doppio build resnet50.onnx --device cuda --precision fp16 --shape pixels=1..64x3x224x224",
      .flags = {"shape", "force", "engine-dir", "device", "threads", "precision", "memory-limit",
                "nesting-limit", "json"}};
}

}  // namespace doppio::cli
