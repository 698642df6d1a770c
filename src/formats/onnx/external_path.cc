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

// Hugging Face's cache keeps a file's contents with its repository's, or in a store that all of them share.
bool is_blob_of(const std::string& folder, const std::string& path) {
  const size_t repository = folder.rfind("/models--");
  if (repository == std::string::npos) return false;
  const size_t end = folder.find('/', repository + 1);
  return folder.substr(end).starts_with("/snapshots/") &&
         (path.starts_with(folder.substr(0, end) + "/blobs/") ||
          path.starts_with(folder.substr(0, repository) + "/blobs/"));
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
  const std::string home = model_path.ends_with('/') ? folder : folder_of(real_path(model_path));
  if (!path.starts_with(folder) && !path.starts_with(home) && !is_blob_of(folder, path)) fail_outside();
  return path;
}

}  // namespace doppio::onnx_format
