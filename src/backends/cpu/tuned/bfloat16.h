// `--precision bf16`: products round both operands to bfloat16, and sum in float32.
#pragma once

#include "backends/cpu/tuned/tuned.h"
#include "kernels/cpu/bfloat16_table.h"

namespace doppio::cpu::tuned::bfloat16 {

constexpr int64_t kBlock = kernels::kBfloat16Block;
constexpr int64_t kElementBytes = sizeof(uint16_t);

inline const kernels::Bfloat16Table& table() { return *processor().bfloat16_kernels; }

// Whether its products are several times as fast as float32's.
inline bool has_matrix_unit() {
  return table().products_per_cycle > static_cast<double>(4 * tuned::table().lanes);
}

inline int64_t padded(int64_t size) { return round_up(size, kBlock); }

// The distance between rounded rows. An odd number of cache lines keeps them from sharing a set.
inline int64_t row_stride(int64_t depth) { return (ceil_div(depth, kBlock) | 1) * kBlock; }

// Writes padded(rows) x padded(columns) elements.
void pack(const kernels::Matrix& matrix, uint16_t* packed);

// Writes rows that are padded, and row_stride(depth) apart.
void round_rows(const float* source, int64_t source_stride, int64_t rows, int64_t depth, uint16_t* target);

// The product of what those two wrote, still without its output.
kernels::Bfloat16Gemm product_of(const uint16_t* rounded, const uint16_t* packed, int64_t rows,
                                 int64_t columns, int64_t depth);

Kernel bind_attention(const Binding& binding);
Kernel bind_matmul(const Binding& binding);

// These decline weights that may change, and the convolutions that are faster in float32.
Kernel bind_linear(const Binding& binding);
Kernel bind_conv(const Binding& binding);
Kernel bind_pointwise_conv(const Binding& binding);

}  // namespace doppio::cpu::tuned::bfloat16
