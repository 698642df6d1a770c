// From a grid's points to a byte for each weight. core/grid.h has the meaning of the bits, but here a point
// is its weights' levels, and the signs are in the order of a run's pairs: bit 4 p + w, and that plus 16, for
// pair p of the run's wth eight weights.
#pragma once

#include "language_arguments.h"

namespace doppio::cuda {

// One of a lane's two.
struct GridRun {
  uint32_t signs;       // With shifts, bit w says that the wth eight go down.
  uint32_t sub_scales;  // As SubScales::kSignedBytes.
};

template <int kCode>
__device__ inline GridRun expand_run(const GridLayout& grid, const uint32_t* tile, int lane, int side,
                                     uint32_t* levels) {
  constexpr int kPointWords = TileFormat{kCode}.has(TileFormat::kNarrowPoints) ? 2 : 1;
  constexpr bool kShifts = TileFormat{kCode}.has(TileFormat::kShifts);
  const auto* bytes = reinterpret_cast<const uint8_t*>(tile);
  uint32_t extra = 0;
#pragma unroll
  for (int byte = 0; byte < (kShifts ? 3 : 2); ++byte) {
    if (byte < grid.extra_bytes) extra |= bytes[grid.extra_place(lane, side, byte)] << 8 * byte;
  }
  uint32_t signs =
      kShifts ? extra >> grid.first_sign_bit : tile[GridLayout::word_place(lane, side, kPointWords)];
  if (kShifts && !grid.has_sign_per_point) signs = (signs & 1) * 15;
  if (!kShifts && grid.has_even_signs) {
    extra |= signs >> 28 << 8 * grid.extra_bytes;
    signs &= 0x0FFFFFFF;
    uint32_t parity = signs ^ signs << 16;
    parity ^= parity << 8;
    signs |= (parity ^ parity << 4) & 0xF0000000;
  }

  const uint32_t high_mask = (1 << grid.high_bits) - 1;
#pragma unroll
  for (int point = 0; point < 4 * kPointWords; ++point) {
    const uint32_t number = __byte_perm(tile[GridLayout::word_place(lane, side, point / 4)],
                                        extra >> point * grid.high_bits & high_mask, 0x5540 + point % 4);
    if constexpr (kPointWords == 2) {
      levels[point] = __ldg(grid.points + number);
    } else {
      const uint2 both = __ldg(reinterpret_cast<const uint2*>(grid.points) + number);
      levels[2 * point] = both.x;
      levels[2 * point + 1] = both.y;
    }
  }
  const auto sub_scale = [&](int first) {
    return (extra >> first & grid.sub_scale_mask) * 2 + 1 + kByteBias;
  };
  return {signs, sub_scale(grid.first_sub_scale_bit) | sub_scale(grid.second_sub_scale_bit) << 8};
}

}  // namespace doppio::cuda
