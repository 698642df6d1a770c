// The inverse of decode(): choosing each block's scales and codes for the least squared error.
#pragma once

#include <optional>

#include "quantize/grid_search.h"

namespace doppio::quantize {

// For the encodings of mixes.h. Any number of threads may use one at once.
class Encoder {
 public:
  explicit Encoder(Encoding encoding);

  const EncodingInfo& info() const { return info_; }

  // A row is a whole number of blocks, and finite. `importance` is empty, or has each column's mean squared
  // input.
  void encode(std::span<const float> row, std::span<const float> importance, std::byte* target) const;

 private:
  void encode_block(const Weights& weights, uint8_t* block) const;

  const EncodingInfo& info_;
  Levels levels_;
  std::optional<GridSearch> grid_search_;
};

// Q8_0 with no search: a block's largest magnitude becomes 127. It is quick enough to do while loading.
void round_to_q8_0(const float* weights, int64_t count, std::byte* target);

}  // namespace doppio::quantize
