// Models by their name on Hugging Face's hub. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_HUB_HPP_
#define DOPPIO_HUB_HPP_

#include <doppio/hub.h>

#include <doppio/model.hpp>

namespace doppio {
inline namespace v1 {

// See doppio_pull_options.
struct PullOptions {
  doppio_need need = DOPPIO_NEED_ANY_MODEL;
  std::function<bool(const Download&)> progress = nullptr;  // True cancels.
  std::function<void(const char* message)> notice = nullptr;
};

struct LocalModel {
  std::string path;
  doppio_format format;
};

namespace detail {

inline LocalModel find_files(decltype(&doppio_pull) find, const std::string& model,
                             const PullOptions& options) {
  doppio_pull_options raw{};
  raw.struct_size = sizeof raw;
  raw.need = options.need;
  raw.user = const_cast<PullOptions*>(&options);
  if (options.progress) {
    raw.progress = [](void* user, const Download* download) {
      return static_cast<const PullOptions*>(user)->progress(*download) ? 1 : 0;
    };
  }
  if (options.notice) {
    raw.notice = [](void* user, const char* message) {
      static_cast<const PullOptions*>(user)->notice(message);
    };
  }
  const doppio_local_model* files = nullptr;
  check(find(model.c_str(), &raw, &files));
  return {files->path, files->format};
}

}  // namespace detail

// See doppio_pull().
inline LocalModel pull(const std::string& name, const PullOptions& options = {}) {
  return detail::find_files(doppio_pull, name, options);
}

// See doppio_resolve_model().
inline LocalModel resolve_model(const std::string& model, const PullOptions& options = {}) {
  return detail::find_files(doppio_resolve_model, model, options);
}

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_HUB_HPP_
