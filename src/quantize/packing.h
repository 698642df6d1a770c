// Laying a block's terms out in bytes, as core/encoding.cc and core/grid.cc read them.
#pragma once

#include "quantize/fitting.h"

namespace doppio::quantize {

// The terms of EncodingInfo's formula, for one plane of one block.
struct BlockTerms {
  static constexpr size_t kMostGroups = 16;

  Scaling scaling;
  int sub_scales[kMostGroups];
  int sub_minimums[kMostGroups];
  int8_t levels[kLargestBlock];

  // A grid has these in place of the levels.
  uint16_t points[kLargestBlock / 4];
  uint8_t signs[kLargestBlock / 8];  // Of each eight weights: a bit for each, or IQ1's one for them all.
};

void pack_block(const EncodingInfo& info, const BlockTerms& terms, uint8_t* block);

}  // namespace doppio::quantize
