// From a thread's number to the elements that it works on.
#pragma once

#include "arguments.h"

namespace doppio::cuda {

__device__ inline uint32_t thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Divides `index` in place, and returns the remainder.
__device__ inline int peel(uint32_t& index, const Divisor& divisor) {
  const uint32_t quotient = (__umulhi(index, divisor.multiplier) + index) >> divisor.shift;
  const uint32_t remainder = index - quotient * divisor.value;
  index = quotient;
  return static_cast<int>(remainder);
}

template <int kTensors>
struct Offsets {
  int of[kTensors];
};

template <int kTensors>
__device__ inline Offsets<kTensors> locate(const Walk<kTensors>& walk, uint32_t index) {
  Offsets<kTensors> offsets = {};
#pragma unroll
  for (int axis = 0; axis < kMaxAxes; ++axis) {
    if (axis == walk.rank) break;
    const int position = peel(index, walk.sizes[axis]);
#pragma unroll
    for (int tensor = 0; tensor < kTensors; ++tensor)
      offsets.of[tensor] += position * walk.strides[tensor][axis];
  }
  return offsets;
}

__device__ inline void complain(const Reporter& reporter, Complaint::Kind kind, int64_t index = 0,
                                int64_t extent = 0) {
  Complaint& complaint = *reporter.complaint;
  if (atomicCAS(&complaint.kind, Complaint::kNone, kind) != Complaint::kNone) return;
  complaint.index = index;
  complaint.extent = extent;
  complaint.node = reporter.node;
}

}  // namespace doppio::cuda
