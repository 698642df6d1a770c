// A model's folder, in Hugging Face's layout.
#pragma once

#include <unistd.h>

#include "core/error.h"
#include "core/function_ref.h"
#include "formats/json.h"
#include "formats/safetensors.h"

namespace doppio::hub {

// Remembers which files were read, and names them in errors.
class Folder {
 public:
  explicit Folder(std::string path) : path_(std::move(path)) {}

  bool has(std::string_view name) const { return access(text("{}/{}", path_, name).c_str(), F_OK) == 0; }

  void use(std::string_view name, FunctionRef<void(const std::string& path)> read) {
    within(name, [&] { read(files_.emplace_back(text("{}/{}", path_, name))); });
  }

  void use_json(std::string_view name, FunctionRef<void(Json)> read) {
    use(name, [&](const std::string& path) { read(Json::read(path)); });
  }

  safetensors::Entries weights() { return safetensors::read_folder(path_, files_); }

  const std::vector<std::string>& files() const { return files_; }

 private:
  std::string path_;
  std::vector<std::string> files_;
};

}  // namespace doppio::hub
