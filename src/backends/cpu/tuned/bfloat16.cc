#include "backends/cpu/tuned/bfloat16.h"

#include <cstring>

#include "backends/cpu/tuned/product.h"

namespace doppio::cpu::tuned::bfloat16 {

namespace {

// A whole block that lies aligned is rounded where it is. Along the depth, pairs then move as one word.
bool pack_in_place(const kernels::Matrix& block, uint16_t* packed) {
  if (block.rows < kBlock || block.columns < kBlock ||
      reinterpret_cast<uintptr_t>(block.data) % alignof(float) != 0)
    return false;
  const auto* first = reinterpret_cast<const float*>(block.data);
  if (block.column_stride == 1) {
    table().interleave(first, kBlock, block.row_stride, packed);
    return true;
  }
  alignas(kHostAlignment) uint16_t columns[kBlock * kBlock];
  alignas(kHostAlignment) float words[kBlock * kBlock / 2];
  table().round({kBlock, kBlock, first, block.column_stride, columns, kBlock, kBlock});
  tuned::table().transpose({reinterpret_cast<const std::byte*>(columns), kBlock, kBlock / 2, kBlock / 2, 1},
                           words, kBlock);
  std::memcpy(packed, words, sizeof words);
  return true;
}

void pack_block(const kernels::Matrix& block, uint16_t* packed) {
  if ((block.column_stride == 1 || block.row_stride == 1) && pack_in_place(block, packed)) return;
  alignas(kHostAlignment) float copy[kBlock][kBlock] = {};
  if (block.column_stride != 1) {
    tuned::table().transpose({block.data, block.columns, block.rows, block.column_stride, block.row_stride},
                             copy[0], kBlock);
  } else {
    for (int64_t row = 0; row < block.rows; ++row)
      std::memcpy(copy[row], block.data + row * block.row_stride * kFloatBytes, block.columns * kFloatBytes);
  }
  table().interleave(copy[0], kBlock, kBlock, packed);
}

}  // namespace

void pack(const kernels::Matrix& matrix, uint16_t* packed) {
  for (int64_t column = 0; column < matrix.columns; column += kBlock) {
    for (int64_t row = 0; row < matrix.rows; row += kBlock, packed += kBlock * kBlock) {
      pack_block({matrix.data + (row * matrix.row_stride + column * matrix.column_stride) * kFloatBytes,
                  std::min(kBlock, matrix.rows - row), std::min(kBlock, matrix.columns - column),
                  matrix.row_stride, matrix.column_stride},
                 packed);
    }
  }
}

void round_rows(const float* source, int64_t source_stride, int64_t rows, int64_t depth, uint16_t* target) {
  table().round({rows, depth, source, source_stride, target, row_stride(depth), padded(depth)});
}

kernels::Bfloat16Gemm product_of(const uint16_t* rounded, const uint16_t* packed, int64_t rows,
                                 int64_t columns, int64_t depth) {
  return {rows, columns, round_up(depth, 2), rounded, row_stride(depth), packed, padded(depth)};
}

}  // namespace doppio::cpu::tuned::bfloat16
