// Tuning a model for this machine. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_ENGINE_HPP_
#define DOPPIO_ENGINE_HPP_

#include <doppio/engine.h>

#include <doppio/model.hpp>

namespace doppio {
inline namespace v1 {

// See doppio_find_model().
inline std::string find_model(const std::string& name) {
  const char* path = nullptr;
  detail::check(doppio_find_model(name.c_str(), &path));
  return path;
}

// See doppio_build_options.
struct BuildOptions {
  ModelOptions model = {};
  std::vector<Tensors> samples = {};
  bool force = false;
  std::function<bool(double fraction)> progress = nullptr;  // True cancels.
};

struct BuildResult {
  std::string path;
  bool was_up_to_date = false;
};

// See doppio_build().
inline BuildResult build(const std::string& path, const BuildOptions& options = {}) {
  const detail::RawModelOptions model(options.model);
  const detail::RawSamples samples(options.samples);
  doppio_build_options raw{};
  raw.struct_size = sizeof raw;
  raw.model = model.get();
  raw.samples = samples.data();
  raw.sample_count = options.samples.size();
  raw.force = options.force ? 1 : 0;
  raw.user = const_cast<BuildOptions*>(&options);
  if (options.progress) {
    raw.progress = [](void* user, double fraction) {
      return static_cast<const BuildOptions*>(user)->progress(fraction) ? 1 : 0;
    };
  }
  const doppio_build_result* result = nullptr;
  detail::check(doppio_build(path.c_str(), &raw, &result));
  return {result->path, result->was_up_to_date != 0};
}

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_ENGINE_HPP_
