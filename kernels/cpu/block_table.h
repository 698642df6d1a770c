// Products with weights that are stored in blocks of small integers, and activations that are rounded to 8
// bits in the same groups. Weights are packed once, in panels of BlockTable::panel_width columns:
//
//   a block's header   scales, minimums or zero points?, sub-scales?, sub-minimums?: each a row across the
//   panel a chunk            32 weights of each column, as `bits` rows of 4-byte words
//
// Each plane of a block counts as a block. The headers of all panels follow each other in one stream, and so
// does each row of their chunks: a core reads memory about a quarter faster from several places at once.
//
// A step is 4 neighbouring weights of each column, one in each byte of a word, which is what the byte
// dot-product instructions take. A chunk's 8 steps share its rows, first step in the lowest bits: the low
// 2, 4 or 8 bits of every code come first, then any bits that are left.
//
// With a grid, a chunk's rows are the words of core/grid.h that it has use for, and its extra bytes are in
// the header, in place of sub-scales.
#pragma once

#include <cstddef>
#include <cstdint>

namespace doppio::kernels {

constexpr int kStepDepth = 4;
constexpr int kChunkSteps = 8;
constexpr int kChunkDepth = kStepDepth * kChunkSteps;

// The depth that is unpacked at once, to stay in the nearest cache. Every block size divides it.
constexpr int64_t kSliceDepth = 512;
constexpr int kMostPlanes = 3;

// For a code of so many bits.
constexpr int kLowBits[] = {0, 1, 2, 2, 4, 4, 4, 0, 8};

enum class ScaleType { kFloat16, kBfloat16, kFloat32, kFloat8, kPowerOfTwo };

// As core/grid.h defines it.
struct GridFormat {
  const uint32_t* points;         // Null if there is no grid.
  const uint16_t* folded_points;  // Each one's upper half moved into the free bits of its lower half.
  int point_words;
  int high_bits;
  bool has_sign_word;
  bool has_even_signs;
  int first_sign_bit;  // Without a sign word, these two find each point's sign.
  int sign_stride;
  int first_sub_scale_bit;
  int sub_scale_bits;
  int extra_bytes;
};

// weight = scale sub_scale (code - center) + minimum sub_minimum, or levels[code] in place of the difference.
// With a minimum or with levels, the centre only keeps sums small, and the weight is as if it were zero. A
// zero point stands for the minimum -scale zero_point.
//
// group_size times the largest centred level is at most 512, so that a group's products add up within 16
// bits. 8-bit codes are the exception, and so are levels without a centre.
struct BlockFormat {
  int bits;
  int block_size;  // 256 if there are sub-scales, and at least a chunk.
  int group_size;
  int planes = 1;
  int center = 0;
  bool has_minimum = false;
  bool has_zero_point = false;  // Then it has a minimum too.
  bool has_sub_scales = false;
  ScaleType scale_type = ScaleType::kFloat16;  // One of 8 bits is for a group, and any other for a block.
  const int8_t* levels = nullptr;
  GridFormat grid = {};
};

// Rounded activations are kept in tiles of BlockTable::tile_rows rows, or fewer in the last. For each group,
// each row of a tile has its bytes and then one of these.
struct GroupTerms {
  float scale;
  float sum;      // Of the rounded numbers.
  int32_t start;  // What the integer sum starts from, to take off the centre.
};

// A place in a panel, at the start of a block.
struct Blocks {
  const std::byte* headers;
  const std::byte* codes;  // The chunk's first row.
  int64_t row_stride;
};

// sums += rows x one panel, over some whole blocks of the depth.
struct BlockProduct {
  const BlockFormat* format;
  Blocks weights;  // At `first_depth`.
  const std::byte* activations;
  int64_t rows;
  int64_t total_depth;
  int64_t first_depth;
  int64_t depth;
  float* sums;
  int64_t sums_stride;
  std::byte* scratch;  // BlockTable::scratch_bytes, aligned to 64.
};

struct BlockTable {
  int64_t panel_width;
  int64_t tile_rows;
  size_t scratch_bytes;
  bool has_signed_bytes;  // Whether an 8-bit code is stored less its centre of 128.

  // Rounds one row of a tile of `tile_rows`. `target` is the row's place in the tile's first group.
  void (*round_row)(const BlockFormat&, const float* row, int64_t depth, int64_t tile_rows,
                    std::byte* target);

  // Unpacks the weights in registers, once for each row. It takes the whole depth, and at most one tile.
  void (*multiply_few)(const BlockProduct&);

  // Unpacks a slice once, for all the rows.
  void (*multiply_many)(const BlockProduct&);

  // Writes a slice as floats, [depth,panel_width].
  void (*decode)(const BlockFormat&, Blocks weights, int64_t depth, std::byte* scratch, float* target);
};

namespace baseline {
const BlockTable& block_table();
}
namespace avx2 {
const BlockTable& block_table();
}
namespace avx512 {
const BlockTable& block_table();
}
namespace vnni {
const BlockTable& block_table();
}
namespace dotprod {
const BlockTable& block_table();
}

}  // namespace doppio::kernels
