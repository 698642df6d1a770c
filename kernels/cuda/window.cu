// Sliding windows over [image, height, width, channel]. A thread writes one or four neighbouring channels of
// one output pixel, so a warp's reads and writes are contiguous.
#include "activation.cuh"
#include "indexing.cuh"

namespace doppio::cuda {

// The first tap of an output pixel's window, which may lie in the padding.
struct Corner {
  int image;
  int top;
  int left;
};

__device__ inline Corner corner_of(uint32_t pixel, const WindowAxis& height, const WindowAxis& width) {
  const int left = peel(pixel, width.output) * width.stride - width.pad_begin;
  const int top = peel(pixel, height.output) * height.stride - height.pad_begin;
  return {static_cast<int>(pixel), top, left};
}

__device__ inline bool is_inside(int position, const WindowAxis& axis) {
  return position >= 0 && position < axis.input;
}

// Calls visit(tap, input pixel) for each tap of a window that is inside the image.
template <typename Visit>
__device__ inline void for_each_tap(const Corner& corner, const WindowAxis& height, const WindowAxis& width,
                                    Visit visit) {
  for (int tap_row = 0; tap_row < height.kernel; ++tap_row) {
    const int row = corner.top + tap_row * height.dilation;
    if (!is_inside(row, height)) continue;
    for (int tap_column = 0; tap_column < width.kernel; ++tap_column) {
      const int column = corner.left + tap_column * width.dilation;
      if (!is_inside(column, width)) continue;
      visit(tap_row * width.kernel + tap_column, (corner.image * height.input + row) * width.input + column);
    }
  }
}

// The taps from `first` on that are inside the image or its padding. With ceil_mode, some are past both.
__device__ inline int padded_taps(int first, const WindowAxis& axis) {
  return min(axis.kernel, (axis.input + axis.pad_end - first + axis.dilation - 1) / axis.dilation);
}

template <typename T, int kWidth>
__device__ inline void pool(const PoolArguments& arguments) {
  const uint32_t index = thread_number() * kWidth;
  if (index >= arguments.count) return;
  uint32_t pixel = index;
  const int channel = peel(pixel, arguments.channels);
  const Corner corner = corner_of(pixel, arguments.height, arguments.width);

  Vector<float, kWidth> result = {};
  if (arguments.is_max) transform(result, [](float) { return -INFINITY; });
  int taps = 0;
  for_each_tap(corner, arguments.height, arguments.width, [&](int, int source) {
    const auto values = load<T, kWidth>(arguments.input, source * arguments.channels.value + channel);
    ++taps;
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      float& total = result.at[lane];
      total = arguments.is_max ? larger(total, values.at[lane]) : total + values.at[lane];
    }
  });

  if (arguments.counts_padding) {
    taps = padded_taps(corner.top, arguments.height) * padded_taps(corner.left, arguments.width);
  }
  if (!arguments.is_max) transform(result, [&](float total) { return total / static_cast<float>(taps); });
  store<T>(arguments.output, index, result);
}

template <typename T, int kWidth>
__device__ inline void depthwise(const DepthwiseArguments& arguments) {
  const uint32_t index = thread_number() * kWidth;
  if (index >= arguments.count) return;
  uint32_t pixel = index;
  const int channel = peel(pixel, arguments.channels);
  const int channels = arguments.channels.value;
  const Corner corner = corner_of(pixel, arguments.height, arguments.width);

  auto result = arguments.bias ? load<T, kWidth>(arguments.bias, channel) : Vector<float, kWidth>{};
  for_each_tap(corner, arguments.height, arguments.width, [&](int tap, int source) {
    const auto values = load<T, kWidth>(arguments.input, source * channels + channel);
    const auto weights = load<T, kWidth>(arguments.weight, tap * channels + channel);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) result.at[lane] += values.at[lane] * weights.at[lane];
  });

  if (arguments.residual) {
    const auto residual = load<T, kWidth>(arguments.residual, index);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) result.at[lane] += residual.at[lane];
  }
  activate(result, arguments.activation);
  store<T>(arguments.output, index, result);
}

// im2col: lays each window out as a row, so that the convolution becomes a matrix product.
template <typename Unit>
__device__ inline void unfold(const UnfoldArguments& arguments) {
  const uint32_t index = thread_number();
  if (index >= arguments.count) return;
  const WindowAxis& height = arguments.height;
  const WindowAxis& width = arguments.width;

  uint32_t pixel = index;
  uint32_t tap = peel(pixel, arguments.row);
  const int group = peel(pixel, arguments.groups);
  const int channel = peel(tap, arguments.group_channels);
  const int tap_column = peel(tap, arguments.kernel_width);
  const int tap_row = static_cast<int>(tap);

  const Corner corner = corner_of(pixel, height, width);
  const int row = corner.top + tap_row * height.dilation;
  const int column = corner.left + tap_column * width.dilation;
  Unit value = {};
  if (tap_row < height.kernel && is_inside(row, height) && is_inside(column, width)) {
    const int source = (corner.image * height.input + row) * width.input + column;
    const int offset = (source * arguments.groups.value + group) * arguments.group_channels.value + channel;
    value = static_cast<const Unit*>(arguments.input)[offset];
  }
  static_cast<Unit*>(arguments.output)[index] = value;
}

DOPPIO_FLOAT_KERNELS(pool, PoolArguments)
DOPPIO_FLOAT_KERNELS(depthwise, DepthwiseArguments)
DOPPIO_UNIT_KERNELS(unfold, UnfoldArguments)

}  // namespace doppio::cuda
