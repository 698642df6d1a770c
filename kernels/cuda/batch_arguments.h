// What the host passes to batch_product.cu.
#pragma once

#include "language_arguments.h"
#include "lines.h"

namespace doppio::cuda {

constexpr int kWarpsInGroup = 4;
constexpr int kBandRows = kWarpsInGroup * kTileRows;
constexpr int kMostBatchStages = 8;
constexpr int kSumsPadding =
    4;  // Of a token's sums in shared memory, so that a warp's stores hit every bank.

// Activations, each token's multiplied by a power of two that its factor undoes. They are stored [group of
// tokens, depth tile, line, token, kLineBytes]: a depth tile is two lines of float16, or one of E4M3. A line
// has its numbers in the order in which a tile's lanes give theirs to matrix instructions.
struct BatchRows {
  uint8_t* lines;
  float* factors;
  int group;
  bool is_float8;

  // Of a group's depth tile.
  DOPPIO_HOST_AND_DEVICE constexpr int tile_bytes() const { return group * kTileDepth * (is_float8 ? 1 : 2); }
};

struct RoundBatchArguments {
  InputRows input;
  BatchRows rounded;
};

// A band is four row tiles of one matrix, and a block has a warp for each tile of its bands. The grid is
// [block of bands, group of tokens, split of the depth], and the splits are a cluster. A stage is a depth
// tile of activations, and then a slot for each warp.
struct BatchArguments {
  Stack stack;
  BatchRows rounded;
  Ending ending;
  int tokens;
  int bands;
  Divisor token_groups;
  Divisor splits;
  int stages;
  int stage_bytes;
  int slot_bytes;
  bool is_ragged;  // Whether a matrix's rows are no multiple of kVectorWidth.
};

}  // namespace doppio::cuda
