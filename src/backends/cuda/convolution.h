// A convolution's sizes, and its kernels.
#pragma once

#include "backends/cuda/bindings.h"

namespace doppio::cuda {

// Where a packed weight has each element of ONNX's [outputs, group_inputs, taps].
struct Packing {
  int64_t size;
  int64_t output_stride;
  int64_t input_stride;
  int64_t tap_stride;
};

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

  // Whether the input is a product's left operand as it stands.
  bool is_pointwise() const {
    const auto is_plain = [](const WindowAxis& axis) {
      return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.pad_end == 0;
    };
    return is_plain(height) && is_plain(width);
  }

  std::shared_ptr<const void> upload(const Gpu& gpu, const Binding& binding, const Packing& packing) const;

  // The weight on the GPU, as [outputs, taps, group_inputs], with each output's row padded to `row` elements.
  std::shared_ptr<const void> upload_rows(const Gpu& gpu, const Binding& binding, int64_t row) const {
    return upload(gpu, binding, {outputs() * row, row, 1, group_inputs});
  }
};

Kernel bind_depthwise(const Target& target, const Binding& binding, const Convolution& convolution);

// Empty if cuDNN has no engine for it that is exact enough and needs no compiling.
Kernel bind_cudnn_convolution(const Target& target, const Binding& binding, const Convolution& convolution,
                              int suggestion);

}  // namespace doppio::cuda
