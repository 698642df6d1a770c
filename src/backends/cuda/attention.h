// An attention's operands, and cuDNN's kernel for it.
#pragma once

#include "backends/cuda/bindings.h"

namespace doppio::cuda {

enum HeadAxis { kBatch, kHead, kRow, kDepth, kHeadAxes };

// An operand seen as [batch, heads, sequence, depth]. Axes of size one have a stride of zero, to broadcast.
struct Heads {
  Shape shape;
  Integers strides;
  int64_t offset_bytes = 0;
};

struct Attention {
  DType dtype;
  Heads query;
  Heads key;
  Heads value;
  Heads output;
  float scale;
};

// With no mask. Empty if cuDNN has no engine for it.
Kernel bind_cudnn_attention(const Target& target, const Binding& binding, const Attention& attention);

}  // namespace doppio::cuda
