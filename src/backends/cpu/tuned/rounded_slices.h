// A prompt's rows in bfloat16, for weights that are widened one slice of the depth at a time. Each slice's
// rows are together. A float is either rounded, or split into that and its rounded remainder, which keeps 16
// of its bits; a float16 weight is the sum of two such parts exactly.
#pragma once

#include "backends/cpu/tuned/bfloat16.h"
#include "kernels/cpu/block_table.h"
#include "kernels/cpu/language_table.h"

namespace doppio::cpu::tuned {

class RoundedSlices {
 public:
  static constexpr int kMostPieces = 3;

  RoundedSlices(int64_t rows, int64_t depth, bool is_split)
      : rows_(rows), depth_(depth), is_split_(is_split) {}

  int64_t slice_depth() const { return kernels::kSliceDepth / (is_split_ ? 2 : 1); }
  int64_t size() const { return offset_of(rows_ + bfloat16::kBlock, depth_ - 1); }

  void write_row(const float* x, int64_t row, uint16_t* rows) const;

  // The operands of one slice's product. `weights` are a block of columns as floats, which it overwrites, and
  // after kSliceDepth of their rows there is room for as many in bfloat16.
  kernels::Bfloat16Gemm product_with(const uint16_t* rows, int64_t first_row, int64_t first, int64_t depth,
                                     kernels::Element stored, float* weights,
                                     kernels::DepthPiece (&pieces)[kMostPieces]) const;

  // Of some rows of the slice after the one at `first`: `count` of `all` equal parts, from `part` on.
  kernels::Ahead share_of_next(const uint16_t* rows, int64_t first_row, int64_t row_count, int64_t first,
                               int64_t part, int64_t count, int64_t all) const;

 private:
  static int64_t stride() { return bfloat16::row_stride(kernels::kSliceDepth); }
  int64_t offset_of(int64_t row, int64_t first) const {
    return (first / slice_depth() * rows_ + row) * stride();
  }

  int64_t rows_;
  int64_t depth_;
  bool is_split_;
};

}  // namespace doppio::cpu::tuned
