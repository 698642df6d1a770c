#include "formats/onnx/external_path.h"

#include <cerrno>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "core/error.h"

namespace doppio::onnx_format {
namespace {

std::string real_path(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> resolved(realpath(path.c_str(), nullptr), std::free);
  if (!resolved) fail(Fault::kIo, "cannot open {}: {}", path, std::generic_category().message(errno));
  return resolved.get();
}

// With its final slash.
std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

[[noreturn]] void fail_outside() { fail(Fault::kInvalidFile, "it must lie inside the model's folder"); }

}  // namespace

std::string resolve_external_path(const std::string& model_path, const std::string& location) {
  if (location.empty() || location.front() == '/' || location.find('\0') != std::string::npos ||
      ('/' + location + '/').find("/../") != std::string::npos) {
    fail_outside();
  }
  std::string folder = real_path(folder_of(model_path));
  if (!folder.ends_with('/')) folder += '/';

  std::string path = real_path(folder + location);
  if (!path.starts_with(folder) && !path.starts_with(folder_of(real_path(model_path)))) fail_outside();
  return path;
}

}  // namespace doppio::onnx_format
