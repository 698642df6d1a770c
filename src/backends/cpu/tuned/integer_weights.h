// 8-bit weights, packed for the integer kernels.
#pragma once

#include "backends/cpu/tuned/tuned.h"
#include "kernels/cpu/integer_table.h"

namespace doppio::cpu::tuned {

// Where the element of a column at one channel and tap lies. Along the depth, channels vary fastest.
struct IntegerWeightLayout {
  int64_t groups;
  int64_t columns;  // Of one group.
  int64_t channels;
  int64_t taps;
  int64_t column_stride;
  int64_t channel_stride;

  int64_t depth() const { return channels * taps; }
};

// Unsigned weights count as signed ones, less 128.
struct IntegerWeights {
  int64_t padded_depth;
  int64_t padded_columns;
  std::shared_ptr<std::byte> panels;
  std::vector<int32_t> column_sums;  // [groups,padded_columns]

  const int8_t* at(int64_t group, int64_t column) const {
    return reinterpret_cast<const int8_t*>(panels.get()) + (group * padded_columns + column) * padded_depth;
  }
};

// Packs input 1.
std::shared_ptr<const IntegerWeights> pack_integer_weights(const Binding& binding,
                                                           const IntegerWeightLayout& layout);

}  // namespace doppio::cpu::tuned
