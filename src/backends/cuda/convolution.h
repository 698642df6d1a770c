// A convolution's sizes, and cuDNN's kernel for it.
#pragma once

#include "backends/cuda/bindings.h"

namespace doppio::cuda {

struct Convolution {
  DType dtype;
  int64_t images;
  int64_t groups;
  int64_t group_inputs;  // Channels.
  int64_t group_outputs;
  WindowAxis height;
  WindowAxis width;

  int64_t inputs() const { return groups * group_inputs; }
  int64_t outputs() const { return groups * group_outputs; }
  int64_t taps() const { return int64_t{height.kernel} * width.kernel; }
  int64_t output_pixels() const { return images * height.output.value * width.output.value; }

  // The weight on the GPU, as [outputs, taps, group_inputs], with each output's row padded to `row` elements.
  std::shared_ptr<const void> upload_rows(const Gpu& gpu, const Binding& binding, int64_t row) const;
};

// Empty if cuDNN has no engine for it that is exact enough and needs no compiling.
Kernel bind_cudnn_convolution(const Target& target, const Binding& binding, const Convolution& convolution,
                              int suggestion);

}  // namespace doppio::cuda
