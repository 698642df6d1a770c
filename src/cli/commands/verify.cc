// doppio verify

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "cli/commands.h"
#include "cli/commands/compare.h"
#include "cli/flags/flags.h"
#include "cli/flags/model_flags.h"
#include "cli/inputs/text.h"
#include "cli/output/display.h"
#include "cli/usage_error.h"

namespace doppio::cli {
namespace {

using Path = std::filesystem::path;

// bfloat16 has 8 bits of precision, so ONNX's own runner allows it two units in the last place.
constexpr double kBfloat16Tolerance = 0x1p-6;

struct VerifyOptions {
  ModelOptions model;
  Tolerance tolerance;
  bool is_relative_given;  // Then a folder's data.json does not override it.
  bool is_absolute_given;
  bool is_scaled;
  bool json;
};

VerifyOptions read_verify_flags() {
  if (was_given("scaled-tol") && (was_given("rtol") || was_given("atol")))
    throw UsageError("--scaled-tol takes the place of --rtol and --atol");
  const Tolerance tolerance = was_given("scaled-tol")
                                  ? Tolerance{.scaled = FLAGS_scaled_tol}
                                  : Tolerance{.absolute = FLAGS_atol, .relative = FLAGS_rtol};
  return {model_options_from_flags(), tolerance, was_given("rtol"), was_given("atol"),
          was_given("scaled-tol"),    FLAGS_json};
}

Tolerance tolerance_for(const Path& folder, const VerifyOptions& options) {
  constexpr size_t kNestingLimit = 32;
  Tolerance tolerance = options.tolerance;
  if (options.is_scaled) return tolerance;

  const Path file = folder / "data.json";
  const Json stored =
      exists(file) ? Json::parse_standard(read_text(file), file.string(), kNestingLimit) : Json();
  if (!options.is_absolute_given) tolerance.absolute = stored.real("atol", tolerance.absolute);
  if (!options.is_relative_given) tolerance.relative = stored.real("rtol", tolerance.relative);
  tolerance.relative_bfloat16 =
      std::max(tolerance.relative, options.is_relative_given ? 0 : kBfloat16Tolerance);
  return tolerance;
}

std::vector<Path> list_data_sets(const Path& folder) {
  std::vector<Path> data_sets;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with("test_data_set_")) data_sets.push_back(entry.path());
  }
  if (data_sets.empty()) throw std::runtime_error(folder.string() + " has no test_data_set_N folder");
  std::sort(data_sets.begin(), data_sets.end());
  return data_sets;
}

// Reads <kind>_0.pb, <kind>_1.pb and so on: one for each port, or for each that is not optional.
Tensors read_tensors(const Path& data_set, std::string_view kind, std::vector<const Port*> ports) {
  const auto file = [&](size_t index) { return data_set / fmt::format("{}_{}.pb", kind, index); };
  size_t count = 0;
  while (exists(file(count))) ++count;

  if (count < ports.size() && kind == "input") {
    std::erase_if(ports, [](const Port* port) { return port->is_optional != 0; });
  }
  if (count != ports.size()) {
    throw std::runtime_error(fmt::format("{} has {} {} files, but the model has {}", data_set.string(), count,
                                         kind, ports.size()));
  }

  Tensors tensors;
  for (size_t index = 0; index < count; ++index)
    tensors.add(ports[index]->name, load_tensor(file(index), ports[index]));
  return tensors;
}

// Throws the reason unless the folder passes.
void check_folder(const Path& folder, const VerifyOptions& options) {
  const Model model = Model::load(folder / "model.onnx", options.model);
  const Tolerance tolerance = tolerance_for(folder, options);

  for (const Path& data_set : list_data_sets(folder)) {
    const Tensors expected = read_tensors(data_set, "output", model.outputs());
    const Tensors actual = model.run(read_tensors(data_set, "input", model.inputs()));
    for (const auto& [name, tensor] : expected) {
      if (const auto difference = find_difference(actual[name], tensor, tolerance)) {
        throw std::runtime_error(
            fmt::format("{}: output \"{}\": {}", data_set.filename().string(), name, *difference));
      }
    }
  }
}

std::string folder_name(const Path& folder) {
  const Path normal = (std::filesystem::current_path() / folder).lexically_normal();
  return normal.has_filename() ? normal.filename() : normal.parent_path().filename();
}

}  // namespace

int verify(Operands operands) {
  const VerifyOptions options = read_verify_flags();
  std::vector<std::string> passed;
  std::vector<std::string> failed;
  Json reasons = Json::object();
  for (const std::string& folder : operands) {
    const std::string name = folder_name(folder);
    try {
      check_folder(folder, options);
      passed.push_back(name);
      if (!options.json) display("ok    {}\n", name);
    } catch (const std::exception& error) {
      failed.push_back(name);
      reasons.set(name, error.what());
      if (!options.json) display("FAIL  {}: {}\n", name, error.what());
    }
    std::fflush(stdout);
  }

  if (options.json) {
    print_json(Json::object({{"passed", passed}, {"failed", failed}, {"reasons", reasons}}));
  } else {
    display("{} passed, {} failed\n", passed.size(), failed.size());
  }
  return failed.empty() ? kExitDone : kExitFailed;
}

}  // namespace doppio::cli
