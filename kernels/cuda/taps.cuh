// Finding the taps of a window over [image, height, width, channel].
#pragma once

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

}  // namespace doppio::cuda
