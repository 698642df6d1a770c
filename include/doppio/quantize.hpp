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
  std::string imatrix = {};
  std::string adapter = {};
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
  raw.imatrix = options.imatrix.empty() ? nullptr : options.imatrix.c_str();
  raw.adapter = options.adapter.empty() ? nullptr : options.adapter.c_str();
  raw.user = const_cast<QuantizeOptions*>(&options);
  if (options.progress) {
    raw.progress = [](void* user, const QuantizeProgress* progress) {
      return static_cast<const QuantizeOptions*>(user)->progress(*progress) ? 1 : 0;
    };
  }
  detail::check(doppio_quantize(path.c_str(), output_path.c_str(), &raw));
}

// See doppio_imatrix_options.
struct ImatrixOptions {
  ModelOptions model = {};
  std::uint32_t chunk_length = 0;
  std::uint32_t max_chunks = 0;
  std::function<bool(std::uint64_t chunks, std::uint64_t total_chunks)> progress = nullptr;  // True cancels.
};

// See doppio_write_imatrix().
inline void write_imatrix(const std::string& path, std::string_view text, const std::string& output_path,
                          const ImatrixOptions& options = {}) {
  const detail::RawModelOptions model(options.model);
  doppio_imatrix_options raw{};
  raw.struct_size = sizeof raw;
  raw.model = model.get();
  raw.chunk_length = options.chunk_length;
  raw.max_chunks = options.max_chunks;
  raw.user = const_cast<ImatrixOptions*>(&options);
  if (options.progress) {
    raw.progress = [](void* user, std::uint64_t chunks, std::uint64_t total_chunks) {
      return static_cast<const ImatrixOptions*>(user)->progress(chunks, total_chunks) ? 1 : 0;
    };
  }
  detail::check(doppio_write_imatrix(path.c_str(), {text.data(), text.size()}, output_path.c_str(), &raw));
}

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_QUANTIZE_HPP_
