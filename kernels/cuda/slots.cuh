// What the kernels of src/graph/operators/slots.h and ttt.h share.
#pragma once

#include "language_arguments.h"

namespace doppio::cuda {

// One sequence's part in a step.
struct SlotSequence {
  __device__ SlotSequence(const SlotInputs& inputs, int index)
      : begin(inputs.starts[index]), end(inputs.starts[index + 1]) {
    const int64_t from = inputs.slots[2 * index];
    source = from >= 0 ? inputs.state + from * inputs.state_size : nullptr;
    target = inputs.state + static_cast<int64_t>(inputs.slots[2 * index + 1]) * inputs.state_size;
  }

  int begin;
  int end;
  const float* source;  // Null for zeros.
  float* target;
};

}  // namespace doppio::cuda
