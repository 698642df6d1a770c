// Sliding windows over [image, height, width, channel]. A thread writes one or four neighbouring channels of
// one output pixel, so a warp's reads and writes are contiguous.
#include "activation.cuh"
#include "taps.cuh"

namespace doppio::cuda {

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
DOPPIO_UNIT_KERNELS(unfold, UnfoldArguments)

}  // namespace doppio::cuda
