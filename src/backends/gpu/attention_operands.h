// Where a GPU's kernel finds the operands of doppio.Attention.
#pragma once

#include <optional>

#include "runtime/kernel.h"

namespace doppio::gpu {

enum HeadAxis { kBatch, kHead, kRow, kDepth, kHeadAxes };

// An operand seen as [batch, heads, sequence, depth]. Axes of size one have a stride of zero, to broadcast.
struct Heads {
  Shape shape;
  Integers strides;
  int64_t offset_bytes = 0;
};

struct Attention {
  static constexpr size_t kMask = 3;

  // Nothing unless the operands have one type, and rows that are whole units of 16 bytes.
  static std::optional<Attention> of(const Binding& binding);

  Shape scores() const {
    return {output.shape[kBatch], output.shape[kHead], output.shape[kRow], value.shape[kRow]};
  }

  DType dtype;
  Heads query;
  Heads key;
  Heads value;
  Heads output;
  float scale;
  bool is_masked;    // An exporter may spell out a mask that hides nothing.
  unsigned strided;  // For the Kernel.
};

}  // namespace doppio::gpu
