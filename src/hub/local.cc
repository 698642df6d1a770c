#include "hub/local.h"

#include <filesystem>

#include "core/error.h"
#include "engine/container.h"
#include "formats/gguf/layout.h"
#include "hub/pipeline.h"
#include "hub/variables.h"

namespace doppio::hub {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) {
  std::error_code failure;
  return fs::exists(path, failure);
}

// $DOPPIO_ONNX_DIR, the project's optimised models, and ./onnx. The project is the checkout that holds the
// current folder, or else that folder.
std::vector<fs::path> model_folders() {
  std::error_code failure;
  const fs::path current = fs::current_path(failure);
  fs::path project = current;
  while (project.has_relative_path() && !is_there(project / ".git")) project = project.parent_path();
  if (!project.has_relative_path()) project = current;

  std::vector<fs::path> folders = {project.string() + "-optimized/onnx", current / "onnx"};
  if (const std::string chosen = first_variable({"DOPPIO_ONNX_DIR"}); !chosen.empty())
    folders.insert(folders.begin(), chosen);
  return folders;
}

Format format_of_file(const std::string& path) {
  if (engine::Container::recognizes(path)) return Format::kEngine;
  if (path.ends_with(".gguf")) return Format::kGguf;
  try {
    if (characters_of(MappedFile::open(path)->bytes()).starts_with(gguf::kMagic)) return Format::kGguf;
  } catch (const Error&) {
    // Whatever opens it next will say why it cannot.
  }
  return Format::kOnnx;
}

// Those of the folder, and of the one that exporters make in it.
FileNames list_folder(const fs::path& folder) {
  FileNames files;
  for (const std::string below : {"", "onnx/"}) {
    std::error_code failure;
    fs::directory_iterator entry(folder / below, failure);
    for (; !failure && entry != fs::directory_iterator(); entry.increment(failure)) {
      // macOS leaves a ._model.onnx beside the model on other systems' disks.
      const std::string name = entry->path().filename();
      if (!name.starts_with('.')) files.insert(below + name);
    }
  }
  return files;
}

}  // namespace

std::optional<std::string> find_local(const std::string& name) {
  if (name.empty() || name.starts_with('/') || name.starts_with('.') || is_there(name)) return name;
  for (const fs::path& folder : model_folders()) {
    for (const fs::path& candidate : {folder / name, folder / (name + ".onnx")}) {
      if (is_there(candidate)) return candidate;
    }
  }
  return std::nullopt;
}

std::string describe_missing() {
  std::string list;
  for (const fs::path& folder : model_folders()) list += (list.empty() ? "" : ", ") + folder.string();
  return text("cannot open: No such file or directory, nor a model of that name in {}{}", list,
              first_variable({"DOPPIO_ONNX_DIR"}).empty() ? " ($DOPPIO_ONNX_DIR is not set)" : "");
}

Resolved resolve_local(const std::string& path, std::string_view type, Need need) {
  if (need == Need::kPipeline) return resolve_local_pipeline(path, type);
  std::error_code failure;
  if (!fs::is_directory(path, failure)) return {path, format_of_file(path)};
  if (need == Need::kAdapter) return {path, Format::kOther};

  const FileNames files = list_folder(path);
  const bool has_config = files.contains("config.json") || files.contains("modules.json");
  if (need == Need::kSettings && type.empty() && !has_safetensors(files) &&
      (has_config || find_settings(files, "")))
    return {path, Format::kOther};
  if (const std::optional<Choice> choice = choose_model(files, type, need)) return place_in(path, *choice);
  // The loader says which weights are missing.
  return {path, has_config ? Format::kSafetensors : Format::kOther};
}

Resolved place_in(const std::string& folder, const Choice& choice) {
  Resolved resolved = {choice.path.empty() ? fs::path(folder) : fs::path(folder) / choice.path,
                       choice.format};
  if (choice.format != Format::kOnnxParts) return resolved;
  for (const std::string& file : choice.files) resolved.parts.push_back(fs::path(folder) / file);
  return resolved;
}

std::optional<std::string> find_settings(const FileNames& files, std::string_view path) {
  for (std::string folder = folder_of(path);; folder = parent_of(folder)) {
    for (const char* name : {"tokenizer.json", "vocab.json", "vocab.txt", "preprocessor_config.json"}) {
      if (files.contains(folder + name)) return folder;
    }
    if (folder.empty()) return std::nullopt;
  }
}

}  // namespace doppio::hub
