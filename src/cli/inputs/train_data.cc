#include "cli/inputs/train_data.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "cli/inputs/inputs.h"
#include "cli/inputs/media_inputs.h"
#include "cli/inputs/text.h"
#include "core/file_ledger.h"

namespace doppio::cli {
namespace {

namespace fs = std::filesystem;

// Only its inputs are wanted.
Model load_outline(const std::string& path) {
  ModelOptions options;
  options.threads = 1;
  options.reference = options.ignore_engines = options.allow_unsupported = true;
  return Model::load(path, options);
}

}  // namespace

bool is_table(const std::string& path) { return has_extension(path, {".csv", ".tsv"}); }

bool holds_conversations(const std::string& path, std::string_view contents) {
  constexpr size_t kStart = 4096;
  if (has_extension(path, {".json", ".jsonl", ".ndjson"})) return true;
  contents = contents.substr(std::min(contents.find_first_not_of(" \t\r\n["), contents.size()), kStart);
  const auto has_key = [&](std::string_view key) { return contents.find(key) != std::string_view::npos; };
  return contents.starts_with('{') &&
         std::ranges::any_of(
             std::array{R"("messages")", R"("conversations")", R"("prompt")", R"("instruction")"}, has_key);
}

TrainingData read_image_folder(const std::string& model_path, const std::string& folder,
                               const PreprocessorOptions& options) {
  const Model model = load_outline(model_path);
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
  const Preprocessor preprocessor = Preprocessor::load(model_path, options);
  const auto load = [model, paths, preprocessor, memory_limit = options.memory_limit](uint64_t sample) {
    return preprocessor.image(load_image(paths[sample], memory_limit), *model.inputs()[0]);
  };
  return {{{}, targets, {{model.inputs()[0]->name, load}}}, classes, preprocessor};
}

TrainingData read_tensor_files(const std::string& model_path, Operands operands, const std::string& targets,
                               uint64_t memory_limit) {
  const Model model = load_outline(model_path);
  Tensors inputs;
  for (const auto& [port, file] : assign_files(model, model_path, unpack_archives(model, operands, targets)))
    inputs.add(port->name, map_tensor(file, port, memory_limit));
  return {{inputs, map_tensor(targets, nullptr, memory_limit)}};
}

}  // namespace doppio::cli
