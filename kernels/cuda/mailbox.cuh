// Floats that one block posts for others, with no fence: while memory is busy, a fence takes microseconds.
// A mailbox starts with all its bits set, which no arithmetic gives, so each number shows by itself that it
// is there.
#pragma once

#include "numbers.cuh"

namespace doppio::cuda {

__device__ inline void post(float* mailbox, float value) {
  asm volatile("st.relaxed.gpu.global.f32 [%0], %1;" ::"l"(mailbox), "f"(value) : "memory");
}

__device__ inline void post(float* mailbox, const Quad& values) {
  asm volatile("st.relaxed.gpu.global.v4.f32 [%0], {%1,%2,%3,%4};" ::"l"(mailbox), "f"(values.at[0]),
               "f"(values.at[1]), "f"(values.at[2]), "f"(values.at[3])
               : "memory");
}

// What is there now.
__device__ inline Quad peek(const float* mailbox) {
  Quad values;
  asm volatile("ld.relaxed.gpu.global.v4.f32 {%0,%1,%2,%3}, [%4];"
               : "=f"(values.at[0]), "=f"(values.at[1]), "=f"(values.at[2]), "=f"(values.at[3])
               : "l"(mailbox)
               : "memory");
  return values;
}

__device__ inline bool is_missing(const Quad& values) {
  const auto bits = same_bits<uint4>(values);
  return max(max(bits.x, bits.y), max(bits.z, bits.w)) == UINT32_MAX;
}

}  // namespace doppio::cuda
