// From a grid's points to codes of four bits. core/grid.h has the meaning of the bits.
#pragma once

#include "language_arguments.h"

namespace doppio::cuda {

// Writes the codes of one of a lane's two runs, and returns its sub-scales as SubScales::kSignedBytes.
template <int kPointWords>
__device__ inline uint32_t expand_run(const GridLayout& grid, const uint32_t* tile, int lane, int side,
                                      uint32_t* codes) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(tile);
  uint32_t extra = 0;
#pragma unroll
  for (int byte = 0; byte < 3; ++byte) {
    if (byte < grid.extra_bytes) extra |= bytes[grid.extra_place(lane, side, byte)] << 8 * byte;
  }
  uint32_t signs = 0;
  if (grid.words > kPointWords) {
    signs = tile[GridLayout::word_place(lane, side, kPointWords)];
  } else {
    signs = extra >> grid.first_sign_bit;
    signs = (grid.has_sign_per_point ? signs & 15 : (signs & 1) * 15) * 0x11111111;
  }
  if (grid.has_even_signs) {
    extra |= signs >> 28 << 8 * grid.extra_bytes;
    signs &= 0x0FFFFFFF;
    uint32_t parity = signs ^ signs << 16;
    parity ^= parity << 8;
    signs |= (parity ^ parity << 4) & 0xF0000000;
  }

  const uint32_t high_mask = (1 << grid.high_bits) - 1;
#pragma unroll
  for (int word = 0; word < 4; ++word) {
    codes[word] = signs << (3 - word) & 0x88888888;
#pragma unroll
    for (int half = 0; half < kPointWords; ++half) {
      const int point = word * kPointWords + half;
      const uint32_t low = tile[GridLayout::word_place(lane, side, point / 4)] >> point % 4 * 8 & 0xFF;
      codes[word] |= __ldg(grid.points + (low | (extra >> point * grid.high_bits & high_mask) << 8)) << 4 * half;
    }
  }
  const auto sub_scale = [&](int first) { return (extra >> first & grid.sub_scale_mask) * 2 + 1 + kByteBias; };
  return sub_scale(grid.first_sub_scale_bit) | sub_scale(grid.second_sub_scale_bit) << 8;
}

}  // namespace doppio::cuda
