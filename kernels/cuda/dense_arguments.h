// What the host passes to dense_product.cu.
#pragma once

#include "lines.h"

namespace doppio::cuda {

constexpr int kDenseRows = 128;
constexpr int kDenseThreads = 384;
constexpr int kDenseStep = kLineBytes / 2;  // Of the depth.

DOPPIO_HOST_AND_DEVICE constexpr int dense_stages(int columns) { return columns > 64 ? 6 : 8; }
DOPPIO_HOST_AND_DEVICE constexpr int dense_stage_bytes(int columns) {
  return (kDenseRows + columns) * kLineBytes;
}

// A lane gets two of each eight columns of a product. The weights' lines are in an order that makes those
// eight neighbours in each 32.
DOPPIO_HOST_AND_DEVICE constexpr int column_of_line(int line) {
  return line / 32 * 32 + line % 8 / 2 * 8 + line % 32 / 8 * 2 + line % 2;
}

struct DenseArguments {
  alignas(64) uint64_t input[16];  // A CUtensorMap, of rows or of windows.
  const uint8_t* weights;          // [tile of columns, tap, step, line], with swizzled lines.
  const void* bias;                // These two may be null.
  const void* residual;
  void* output;
  int rows;
  int columns;  // A multiple of 8.
  int tiles;
  int steps;
  Divisor column_tiles;
  Divisor steps_in_tap;
  Divisor kernel_width;
  WindowAxis height, width;
  bool has_windows;
  ActivationArguments activation;
};

}  // namespace doppio::cuda
