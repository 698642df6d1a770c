// Reading packed weights exactly, and slowly.
#pragma once

#include "bit_op.cuh"

namespace doppio::cuda {

// One weight of a tile, in float32 and with no rounding of its terms.
class ExactWeight {
 public:
  __device__ ExactWeight(const PackedMatrix& matrix, const uint32_t* tile, int row, int column)
      : matrix_(matrix),
        block_(static_cast<int64_t>(row) * (matrix.depth / matrix.block_size) + column / matrix.block_size),
        tile_(tile),
        lane_(row % 8 * kRunsPerRow + column % kTileDepth / kRunLength),
        side_(row % kTileRows / 8),
        index_(column % kRunLength) {}

  // Without the row's factor.
  __device__ float value() const {
    const TileFormat format = matrix_.format;
    const int low = format.low_bits();
    if (format.has(TileFormat::kShifts)) return grid_value<TileFormat::kShifts>();
    if (format.has(TileFormat::kNarrowPoints)) return grid_value<TileFormat::kNarrowPoints>();
    if (format.has(TileFormat::kGrid)) return grid_value<0>();
    if (low > kHalfBits) return __uint_as_float(tile_[format.low_word(lane_, side_ * low + index_)]);

    uint32_t code = field(tile_[format.low_word(lane_, word_in(low))], low);
    if (format.is_float()) return __half2float(__ushort_as_half(code));
    const int high = format.high_bits();
    if (high > 0) code |= field(tile_[format.high_word(lane_, word_in(high))], high) << format.high_shift();
    if (format.has(TileFormat::kLevels)) code = matrix_.levels[code / 4] >> code % 4 * 8 & 0xFF;
    if (format.has(TileFormat::kSigns)) code = code < 2 ? code + 1 : 0;

    const float level =
        format.has(TileFormat::kFloatCodes) ? float_code(code) : (code - matrix_.offset) * kCodeUnit;
    if (matrix_.exact_terms != nullptr)
      return matrix_.exact_terms[2 * block_] * level + matrix_.exact_terms[2 * block_ + 1];
    const float2 sub = sub_scale_and_minimum();
    if (!format.has_scales()) return sub.x * level;
    const int scale_word = format.scale_word(lane_ >> matrix_.sharing);
    const float minimum = format.has(TileFormat::kMinimum) ? half_at(scale_word + 1) * sub.y : 0;
    return half_at(scale_word) * sub.x * level + minimum * kMinimumUnit;
  }

 private:
  template <int kTrait>
  __device__ float grid_value() const {
    uint32_t levels[8];
    const GridRun run = expand_run<kTrait>(matrix_.grid, tile_, lane_, side_, levels);
    int level = 0;
#pragma unroll
    for (int word = 0; word < 8; ++word)
      level = word == index_ / 4 ? levels[word] >> index_ % 4 * 8 & 0xFF : level;
    if (kTrait == TileFormat::kShifts) {
      level += ((run.signs >> index_ / 8 & 1) != 0 ? -1 : 1) - kShiftBias;
    } else if ((run.signs >> (index_ % 2 * kHalfBits + index_ % 8 / 2 * 4 + index_ / 8) & 1) != 0) {
      level = -level;
    }
    const int sub_scale = static_cast<int>(run.sub_scales >> index_ / 16 * 8 & 0xFF) - kByteBias;
    return half_at(matrix_.grid.scale_word(lane_)) * sub_scale * level * kCodeUnit;
  }

  // As Tile reads it.
  __device__ float float_code(uint32_t code) const {
    const int bits = matrix_.format.bits();
    const uint32_t magnitude = code & ((1 << (bits - 1)) - 1);
    return __half2float(__ushort_as_half(code >> (bits - 1) << 15 | magnitude << (bits == 8 ? 7 : 9)));
  }

  __device__ float half_at(int word) const { return __half2float(__ushort_as_half(own_half(word))); }

  __device__ int word_in(int bits) const { return side_ * bits + index_ / 2 * bits / kHalfBits; }

  __device__ uint32_t field(uint32_t word, int bits) const {
    return word >> (index_ % 2 * kHalfBits + index_ / 2 * bits % kHalfBits) & ((1 << bits) - 1);
  }

  __device__ uint16_t own_half(int word) const { return tile_[word] >> side_ * kHalfBits; }

  __device__ float2 sub_scale_and_minimum() const {
    const SubScales kind = matrix_.format.sub_scales();
    if (kind == SubScales::kNone) return {1, 1};
    const int both = own_half(matrix_.format.sub_scale_word(lane_));
    if (kind == SubScales::kBytePair) return make_float2(both & 0xFF, both >> 8);
    const int byte = both >> index_ / (kRunLength / 2) * 8 & 0xFF;
    if (kind == SubScales::kHalfTops) return make_float2(__half2float(__ushort_as_half(byte << 7)), 0);
    return kind == SubScales::kSignedBytes ? make_float2(byte - kByteBias, 0)
                                           : make_float2(byte & 0xF, byte >> 4);
  }

  const PackedMatrix& matrix_;
  int64_t block_;
  const uint32_t* tile_;
  int lane_;
  int side_;  // 1 for the lane's second row.
  int index_;
};

// The sum of its planes, without the row's factor.
__device__ inline float exact_weight(const PackedMatrix& matrix, int row, int column) {
  const uint32_t* tiles = tile_at(matrix, row, column / kTileDepth);
  float sum = 0;
  for (int plane = 0; plane < matrix.planes; ++plane)
    sum += ExactWeight(matrix, tiles + plane * matrix.tile_words, row, column).value();
  return sum;
}

}  // namespace doppio::cuda
