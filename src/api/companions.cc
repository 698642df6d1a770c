#include "api/companions.h"

#include <unistd.h>

#include <filesystem>

#include "core/error.h"

namespace doppio::api {

// The model's own link is not followed: in Hugging Face's cache, it leads away from its companions.
std::string find_companion(const std::string& model, std::string_view name) {
  std::error_code failure;
  const bool is_folder = std::filesystem::is_directory(model, failure);
  const std::string folder = is_folder ? model + '/' : model.substr(0, model.rfind('/') + 1);
  for (const char* step : {"", "../"}) {
    const std::string path = text("{}{}{}", folder, step, name);
    if (access(path.c_str(), F_OK) == 0) return path;
  }
  return {};
}

void read_companion(const std::string& path, FunctionRef<void(const Json&)> read) {
  try {
    read(Json::read(path));
  } catch (const Error& error) {
    error.rethrow_in(path);
  }
}

}  // namespace doppio::api
