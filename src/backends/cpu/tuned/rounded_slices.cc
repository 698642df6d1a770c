#include "backends/cpu/tuned/rounded_slices.h"

namespace doppio::cpu::tuned {

void RoundedSlices::write_row(const float* x, int64_t row, uint16_t* rows) const {
  for (int64_t first = 0; first < depth_; first += slice_depth()) {
    const int64_t depth = std::min(slice_depth(), depth_ - first);
    uint16_t* target = rows + offset_of(row, first);
    bfloat16::round_rows(x + first, 0, 1, depth, target);
    if (!is_split_) continue;
    float rest[kernels::kSliceDepth];
    bfloat16::table().remainders(x + first, rest, depth);
    bfloat16::round_rows(rest, 0, 1, depth, target + slice_depth());
  }
}

kernels::Bfloat16Gemm RoundedSlices::product_with(const uint16_t* rows, int64_t first_row, int64_t first,
                                                  int64_t depth, kernels::Element stored, float* weights,
                                                  kernels::DepthPiece (&pieces)[kMostPieces]) const {
  using bfloat16::kBlock;
  auto* panel = reinterpret_cast<uint16_t*>(weights + kernels::kSliceDepth * kBlock);
  bfloat16::table().interleave(weights, depth, kBlock, panel);
  int64_t count = 0;
  pieces[count++] = {0, 0};
  if (is_split_) pieces[count++] = {slice_depth(), 0};
  // The product of the two remainders is smaller than what a split leaves out.
  if (is_split_ && stored != kernels::Element::kBfloat16) {
    bfloat16::table().remainders(weights, weights, depth * kBlock);
    bfloat16::table().interleave(weights, depth, kBlock, panel + depth * kBlock);
    pieces[count++] = {0, depth};
  }
  return {.depth = depth,
          .a = rows + offset_of(first_row, first),
          .a_stride = stride(),
          .b = panel,
          .fetches_c = false,
          .pieces = pieces,
          .piece_count = count,
          .has_cached_b = true};
}

kernels::Ahead RoundedSlices::share_of_next(const uint16_t* rows, int64_t first_row, int64_t row_count,
                                            int64_t first, int64_t part, int64_t count, int64_t all) const {
  const int64_t next = first + slice_depth() < depth_ ? first + slice_depth() : 0;
  return {reinterpret_cast<uintptr_t>(rows + offset_of(first_row + row_count * part / all, next)),
          row_count * count / all * stride() * bfloat16::kElementBytes};
}

}  // namespace doppio::cpu::tuned
