#include "engine/folders.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "core/error.h"
#include "runtime/cache_folder.h"

namespace doppio::engine {
namespace {

using Path = std::filesystem::path;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_there(const Path& path) {
  std::error_code failure;
  return std::filesystem::exists(path, failure);
}

Path made_absolute(const Path& path) {
  std::error_code failure;
  return std::filesystem::absolute(path, failure).lexically_normal();
}

// Empty if the user has no home.
Path users_folder() {
  const std::string chosen = variable("DOPPIO_ENGINE_DIR");
  return chosen.empty() ? cache_folder("engines") : chosen;
}

Path systems_folder() {
  const std::string chosen = variable("DOPPIO_SYSTEM_ENGINE_DIR");
  return chosen.empty() ? DOPPIO_SYSTEM_ENGINE_DIR : chosen;
}

// Its folder's name. Hubs and checkouts keep their models in one named "onnx", which tells nothing.
std::string model_name(const Path& model) {
  Path folder = made_absolute(model).parent_path();
  if (folder.filename() == "onnx") folder = folder.parent_path();
  return (folder.has_filename() ? folder.filename() : model.stem()).string();
}

}  // namespace

Shelf::Shelf(const std::string& folder, std::string architecture, std::string model_path, Precision precision)
    : folder_(folder.empty() ? users_folder().string() : folder),
      architecture_(std::move(architecture)),
      model_path_(std::move(model_path)),
      file_name_(text("{}{}{}.engine", Path(model_path_).stem().string(),
                      precision == Precision::kModel ? "" : "-",
                      precision == Precision::kModel ? "" : name_of(precision))) {}

std::vector<std::string> Shelf::candidates() const {
  std::vector<std::string> paths;
  for (const Path& folder : {Path(folder_), systems_folder()}) {
    if (folder.empty()) continue;
    const auto known = std::ssize(paths);
    std::error_code failure;
    std::filesystem::directory_iterator entry(folder / architecture_, failure);
    for (; !failure && entry != std::filesystem::directory_iterator(); entry.increment(failure)) {
      if (const Path path = entry->path() / file_name_; is_there(path)) paths.push_back(path);
    }
    // A model may have been moved, but its own name is the likeliest.
    std::sort(paths.begin() + known, paths.end());
    const auto own = std::find(paths.begin() + known, paths.end(),
                               (folder / architecture_ / model_name(model_path_) / file_name_).string());
    if (own != paths.end()) std::rotate(paths.begin() + known, own, own + 1);
  }
  return paths;
}

std::string Shelf::claim(FunctionRef<bool(const std::string&)> is_another_models) const {
  if (folder_.empty()) reject("there is no folder for engines: $DOPPIO_ENGINE_DIR and $HOME are not set");
  const std::string first = Path(folder_) / architecture_ / model_name(model_path_);
  Path folder = first;
  for (int copy = 2; is_there(folder / file_name_) && is_another_models(folder / file_name_); ++copy) {
    folder = text("{}-{}", first, copy);
  }
  std::error_code failure;
  std::filesystem::create_directories(folder, failure);
  if (failure) fail(Fault::kIo, "cannot create {}: {}", folder.string(), failure.message());
  return folder / file_name_;
}

}  // namespace doppio::engine
