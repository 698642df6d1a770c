#include "cli/inputs/train_data.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "cli/flags/media_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/inputs/inputs.h"
#include "cli/inputs/media_inputs.h"
#include "cli/usage_error.h"
#include "core/file_ledger.h"

namespace doppio::cli {
namespace {

namespace fs = std::filesystem;

TrainingData read_folder(const Model& model, const std::string& model_path, const std::string& folder) {
  if (model.inputs().size() != 1)
    throw std::runtime_error(fmt::format("{}: a folder of images is for a model with one input, not {}",
                                         model_path, model.inputs().size()));
  std::vector<std::string> classes;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (entry.is_directory() && !name.starts_with('.')) classes.push_back(name);
  }
  if (classes.size() < 2)
    throw std::runtime_error(folder + " needs a sub-folder of images for each class, and at least two");
  std::ranges::sort(classes);

  std::vector<std::string> paths;
  std::vector<int64_t> labels;
  for (size_t label = 0; label < classes.size(); ++label) {
    for (std::string& path : list_images(fs::path(folder) / classes[label])) paths.push_back(std::move(path));
    labels.resize(paths.size(), static_cast<int64_t>(label));
  }
  const Tensor targets = Tensor::zeros(DOPPIO_INT64, {std::ssize(labels)});
  std::ranges::copy(labels, targets.data<int64_t>());

  for (const std::string& path : paths) FileLedger::add_input(path);
  const Preprocessor preprocessor = Preprocessor::load(model_path, preprocessor_options_from_flags());
  const auto load = [model, paths, preprocessor](uint64_t sample) {
    return preprocessor.image(load_image(paths[sample], memory_limit_from_flag()), *model.inputs()[0]);
  };
  return {{{}, targets, {{model.inputs()[0]->name, load}}}, classes, preprocessor};
}

}  // namespace

TrainingData read_training_data(const std::string& model_path, Operands operands,
                                const std::string& targets) {
  const bool is_folder = operands.size() == 1 && fs::is_directory(operands[0]);
  if (is_folder != targets.empty()) {
    throw UsageError(is_folder ? "a folder's sub-folders are its targets, so --targets has no use"
                               : "train needs --targets FILE, or a folder of images");
  }
  if (!is_folder) refuse_preprocessing_flags("tensor files");

  // Only its inputs are wanted.
  ModelOptions options;
  options.threads = 1;
  options.reference = options.ignore_engines = options.allow_unsupported = true;
  const Model model = Model::load(model_path, options);
  if (is_folder) return read_folder(model, model_path, operands[0]);

  Tensors inputs;
  for (const auto& [port, file] : assign_files(model, model_path, unpack_archives(model, operands, targets)))
    inputs.add(port->name, map_tensor(file, port, memory_limit_from_flag()));
  return {{inputs, map_tensor(targets, nullptr, memory_limit_from_flag())}};
}

}  // namespace doppio::cli
