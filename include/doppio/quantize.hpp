// Writing a smaller, faster copy of a model. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_QUANTIZE_HPP_
#define DOPPIO_QUANTIZE_HPP_

#include <doppio/quantize.h>

#include <doppio/model.hpp>

namespace doppio {
inline namespace v1 {

using QuantizeProgress = doppio_quantize_progress;

// See doppio_quantize_options.
struct QuantizeOptions {
  std::string type = "int8";
  std::vector<Tensors> samples = {};
  ModelOptions model = {};
  double bits_per_weight = 0;
  double max_error = 0;
  std::function<bool(const QuantizeProgress&)> progress = nullptr;  // True cancels.
};

// See doppio_quantize().
inline void quantize(const std::string& path, const std::string& output_path,
                     const QuantizeOptions& options = {}) {
  const detail::RawSamples samples(options.samples);
  const detail::RawModelOptions model(options.model);
  doppio_quantize_options raw{};
  raw.struct_size = sizeof raw;
  raw.type = options.type.c_str();
  raw.samples = samples.data();
  raw.sample_count = options.samples.size();
  raw.model = model.get();
  raw.bits_per_weight = options.bits_per_weight;
  raw.max_error = options.max_error;
  raw.user = const_cast<QuantizeOptions*>(&options);
  if (options.progress) {
    raw.progress = [](void* user, const QuantizeProgress* progress) {
      return static_cast<const QuantizeOptions*>(user)->progress(*progress) ? 1 : 0;
    };
  }
  detail::check(doppio_quantize(path.c_str(), output_path.c_str(), &raw));
}

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_QUANTIZE_HPP_
