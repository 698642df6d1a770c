// `--precision bf16`: products round both operands to bfloat16, and sum in float32. Tensors stay float32.
#pragma once

#include "backends/cpu/tuned/tuned.h"
#include "kernels/cpu/bfloat16_table.h"

namespace doppio::cpu::tuned::bfloat16 {

inline const kernels::Bfloat16Table& table() { return *processor().bfloat16_kernels; }

inline int64_t padded(int64_t size) { return round_up(size, kernels::kBfloat16Block); }

// The distance between rounded rows. An odd number of cache lines keeps them from sharing a set.
inline int64_t row_stride(int64_t depth) {
  return (ceil_div(depth, kernels::kBfloat16Block) | 1) * kernels::kBfloat16Block;
}

// Writes padded(rows) x padded(columns) elements.
void pack(const kernels::Matrix& matrix, uint16_t* packed);

// Writes rows that are padded, and row_stride(depth) apart.
void round_rows(const float* source, int64_t source_stride, int64_t rows, int64_t depth, uint16_t* target);

Kernel bind_attention(const Binding& binding);

// These decline weights that may change, convolutions in groups, and those that are faster in float32.
Kernel bind_linear(const Binding& binding);
Kernel bind_conv(const Binding& binding);

}  // namespace doppio::cpu::tuned::bfloat16
