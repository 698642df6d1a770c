// From a tile's codes to float16 weights in the registers that a matrix instruction reads. Ternary weights
// are the simplest case: a shift and a mask for each pair. Other codes take a multiply-add too, and wider
// ones and sub-scales add to that. language_arguments.h has the layout.
#pragma once

#include "grid_runs.cuh"
#include "language_arguments.h"
#include "numbers.cuh"

namespace doppio::cuda {

constexpr uint32_t kBothHalves = 0x00010001;
constexpr uint32_t kEachByte = 0x01010101;

// Where a row tile of a stack comes from, or a band of any other height.
struct Origin {
  int matrix = 0;
  int first_row = 0;
  int first_column = 0;  // Of the result.

  __device__ Origin(const Stack& stack, int tile, int height = kTileRows) {
    if (stack.is_gated) {
      matrix = tile % 2;
      first_row = first_column = tile / 2 * height;
      return;
    }
    first_row = tile * height;
#pragma unroll
    for (int index = 0; index + 1 < kMostMatrices; ++index) {
      const int rows = stack.matrices[index].rows;
      if (matrix != index || first_row < rows) break;
      ++matrix;
      first_row -= (rows + height - 1) / height * height;
      first_column += rows;
    }
    first_column += first_row;
  }
};

__device__ inline const uint32_t* tile_at(const PackedMatrix& matrix, int row, int depth_tile) {
  const int tile = (row / kTileRows * matrix.depth_tiles + depth_tile) * matrix.planes;
  return matrix.tiles + static_cast<int64_t>(tile) * matrix.tile_words;
}

#if __CUDA_ARCH__ >= 750

// Four words. From global memory, they must not push the activations out of the L1 cache.
template <bool kIsGlobal>
__device__ inline void load_words(uint32_t* target, const uint32_t* source) {
  if constexpr (kIsGlobal) {
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(target[0]), "=r"(target[1]), "=r"(target[2]), "=r"(target[3])
                 : "l"(source));
  } else {
    const uint4 words = *reinterpret_cast<const uint4*>(source);
    memcpy(target, &words, sizeof words);
  }
}

// What decoding needs to know of a matrix beside its format.
struct Codebook {
  int sharing;
  float exact_zero;  // What the code zero stands for, in units of the scale.
  __half2 zero;
  uint4 levels;
  const GridLayout& grid;

  __device__ explicit Codebook(const PackedMatrix& matrix)
      : sharing(matrix.sharing),
        exact_zero(-matrix.offset * kCodeUnit),
        zero(__float2half2_rn(exact_zero)),
        levels{matrix.levels[0], matrix.levels[1], matrix.levels[2], matrix.levels[3]},
        grid(matrix.grid) {}
};

// One lane's share of a tile.
template <int kCode>
class Tile {
 public:
  static constexpr int kBits = TileFormat{kCode}.bits();
  static constexpr bool kHasPlanes = kCode == 2;
  static constexpr bool kIsScaledLate = (kCode & TileFormat::kSigns) != 0;
  // Whether each half of a run has a scale of its own.
  static constexpr bool kHasHalves = TileFormat{kCode}.sub_scales() == SubScales::kSignedBytes ||
                                     TileFormat{kCode}.sub_scales() == SubScales::kNibblePairs;
  static constexpr int kOddFactor = kBits == 4 && (kCode & TileFormat::kLevels) == 0 ? 16 : 1;
  static constexpr int kParts = 4;  // Of a run. Each is two instructions deep.

  template <bool kIsGlobal>
  __device__ void load(const uint32_t* tile, const Codebook& book) {
    constexpr TileFormat kFormat{kCode};
    const int lane = threadIdx.x % kWarpSize;
    if constexpr (kFormat.has(TileFormat::kGrid)) {
      const GridRun first = expand_run<kCode>(book.grid, tile, lane, 0, low_);
      const GridRun second = expand_run<kCode>(book.grid, tile, lane, 1, low_ + kLow);
      sub_scales_ = first.sub_scales | second.sub_scales << kHalfBits;
      signs_[0] = first.signs;
      signs_[1] = second.signs;
      scales_.at[0] = tile[book.grid.scale_word(lane)];
    } else {
      load_codes<kIsGlobal>(tile, book);
    }
  }

  template <bool kIsGlobal>
  __device__ void load_codes(const uint32_t* tile, const Codebook& book) {
    constexpr TileFormat kFormat{kCode};
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int word = 0; word < 2 * kLow; word += 4)
      load_words<kIsGlobal>(low_ + word, tile + kFormat.low_word(lane, word));
    if constexpr (kHigh > 0) high_ = *reinterpret_cast<const High*>(tile + kFormat.high_word(lane, 0));
    if constexpr (kSubScales != SubScales::kNone) sub_scales_ = tile[kFormat.sub_scale_word(lane)];
    if constexpr (kFormat.has_scales()) {
      scales_ = *reinterpret_cast<const Scales*>(tile + kFormat.scale_word(lane >> book.sharing));
    }
  }

  // The left operands for columns [8 part, 8 part + 8) of the runs.
  __device__ void decode(int part, const Codebook& book, uint32_t (&left)[2][4]) const {
#pragma unroll
    for (int index = 0; index < 4; ++index) {
#pragma unroll
      for (int row = 0; row < 2; ++row)
        left[index / 2][index % 2 * 2 + row] = pair(row, 4 * part + index, book);
    }
  }

  // If it is scaled late, what the two rows' decoded weights are still to be multiplied by.
  __device__ float2 late_scales() const {
    const float2 scales = __half22float2(same_bits<__half2>(scales_.at[0]));
    return {scales.x * (kCodeUnit / 2), scales.y * (kCodeUnit / 2)};
  }

  // For integer codes, a left operand of bytes: of each eight columns of a half, 0 4 1 5 or, if `odd`, 2 6
  // 3 7. With kSigns they are signed, and 64 times the code. The odd ones are times kOddFactor.
  __device__ void code_bytes(int half, int odd, const Codebook& book, uint32_t (&left)[4]) const {
#pragma unroll
    for (int index = 0; index < 4; ++index) {
      const int row = index % 2;
      const int part = 2 * half + index / 2;
      uint32_t& bytes = left[index] = 0;
      if constexpr ((kCode & TileFormat::kLevels) != 0) {
        const uint32_t word = low_[row * kLow + part];
        bytes = __byte_perm(look_up(word, book.levels), look_up(word >> kHalfBits, book.levels),
                            odd ? 0x7531 : 0x6420);
      } else if constexpr (kOddFactor > 1) {
        bytes = low_[row * kLow + part] & 0xF * kEachByte << 4 * odd;
      } else if constexpr (kLow == 8) {
        bytes =
            __byte_perm(low_[row * kLow + 2 * part], low_[row * kLow + 2 * part + 1], odd ? 0x7351 : 0x6240);
      } else if constexpr (kLow > 0) {
        bytes = field_bytes < kLow, kIsScaledLate ? 6 : 0 > (low_ + row * kLow, part, odd);
      }
      if constexpr (kHigh > 0)
        bytes |= field_bytes<kHigh, TileFormat{kCode}.high_shift()>(high_.at + row * kHigh, part, odd);
    }
  }

  // Adds the two rows' products with a half's weights, or with the run's if it has one scale. `codes` is
  // those with code_bytes(), over `unit`. `plain` is the activations' sum. It and `sums` are over kCodeUnit.
  __device__ void add_scaled(int half, const Codebook& book, float2 codes, float unit, float plain,
                             float2& sums) const {
    const Line both = line(half, book);
    const float2 scales = __half22float2(both.scale);
    const float2 bases = __half22float2(both.base);
    const auto add = [&](float& sum, float code, float scale, float base) {
      if constexpr (kIsScaledLate)
        sum += code * (unit / 64) * scale;
      else if constexpr (kHasMinimum)
        sum = fmaf(base, plain, fmaf(code * unit, scale, sum));
      else
        sum += fmaf(code, unit, plain * book.exact_zero) * scale;
    };
    add(sums.x, codes.x, scales.x, bases.x);
    add(sums.y, codes.y, scales.y, bases.y);
  }

 private:
  static constexpr int kLow = TileFormat{kCode}.low_bits();
  static constexpr int kHigh = TileFormat{kCode}.high_bits();
  static constexpr bool kHasMinimum = (kCode & TileFormat::kMinimum) != 0;
  static constexpr SubScales kSubScales = TileFormat{kCode}.sub_scales();
  using High = Vector<uint32_t, kHigh == 0 ? 1 : 2 * kHigh>;
  using Scales = Vector<uint32_t, kHasMinimum ? 2 : 1>;

  // Of both rows: weight = scale code 2^-24 + base.
  struct Line {
    __half2 scale;
    __half2 base;
  };

  // Of a run's fields of kWidth bits, those of a part's even or odd pairs, each from bit kPlace of a byte.
  template <int kWidth, int kPlace>
  __device__ static uint32_t field_bytes(const uint32_t* words, int part, int odd) {
    const int first = 4 * part * kWidth % kHalfBits;
    uint32_t word = words[4 * part * kWidth / kHalfBits];
    if constexpr (kWidth < 4) word = __byte_perm(word, word >> 2 * kWidth, first < 8 ? 0x6240 : 0x7351);
    const int distance = first % 8 + odd * kWidth - kPlace;
    return (distance < 0 ? word << -distance : word >> distance) & ((1 << kWidth) - 1) * kEachByte << kPlace;
  }

  // The sub-scale at `shift`, less `bias`. Under the exponent of 1024, the last bit is worth one.
  __device__ __half2 sub_scale(int shift, uint32_t mask, int bias = 0) const {
    constexpr uint32_t kExponent = 0x6400;
    const uint32_t bits = (sub_scales_ >> shift & mask * kBothHalves) | kExponent * kBothHalves;
    return __hsub2(same_bits<__half2>(bits), same_bits<__half2>((kExponent + bias) * kBothHalves));
  }

  __device__ Line line(int half, const Codebook& book) const {
    constexpr uint32_t kHalfOfMinimumUnit = 0x0C00;
    __half2 scale = same_bits<__half2>(scales_.at[0]);
    __half2 unit = same_bits<__half2>(kHalfOfMinimumUnit * kBothHalves);
    if constexpr (kSubScales == SubScales::kSignedBytes) {
      scale = __hmul2(scale, sub_scale(8 * half, 0xFF, kByteBias));
    } else if constexpr (kSubScales == SubScales::kBytePair) {
      scale = __hmul2(scale, sub_scale(0, 0xFF));
      unit = __hmul2(unit, sub_scale(8, 0xFF));
    } else if constexpr (kSubScales == SubScales::kNibblePairs) {
      scale = __hmul2(scale, sub_scale(8 * half, 0xF));
      unit = __hmul2(unit, sub_scale(8 * half + 4, 0xF));
    }
    if constexpr (kHasMinimum) {
      return {scale, __hmul2(same_bits<__half2>(scales_.at[1]), unit)};
    } else {
      return {scale, __hmul2(scale, book.zero)};
    }
  }

  // The levels of the low four nibbles. A byte permutation chooses among eight, and another by the top bit.
  __device__ static uint32_t look_up(uint32_t codes, const uint4& levels) {
    const uint32_t lower = __byte_perm(levels.x, levels.y, codes & 0x7777);
    const uint32_t upper = __byte_perm(levels.z, levels.w, codes & 0x7777);
    return __byte_perm(lower, upper, 0x3210 | (codes & 0x8888) >> 1);
  }

  // The two floating-point codes at `shift`. They come out as E4M3's number over 2^8, or E2M1's over 2^14.
  __device__ static __half2 as_halves(uint32_t word, int shift) {
    constexpr int kFirst = kBits == 8 ? 7 : 9;
    constexpr uint32_t kMagnitudes = ((1 << (kBits - 1)) - 1) * kBothHalves << kFirst;
    const uint32_t magnitudes = shift <= kFirst ? word << (kFirst - shift) : word >> (shift - kFirst);
    return same_bits<__half2>((word << (kHalfBits - kBits - shift) & 0x8000 * kBothHalves) |
                              (magnitudes & kMagnitudes));
  }

  __device__ static uint32_t grid_pair(uint32_t word, uint32_t signs, int index, __half2 scale) {
    const auto levels = same_bits<__half2>(__byte_perm(word, 0, index % 2 == 0 ? 0x4140 : 0x4342));
    if constexpr ((kCode & TileFormat::kShifts) != 0) {
      const uint32_t bias = (0x8000 + kShiftBias - 1 + (signs >> index / 4 & 1) * 2) * kBothHalves;
      return same_bits<uint32_t>(__hmul2(__hadd2(levels, same_bits<__half2>(bias)), scale));
    } else {
      const uint32_t flips =
          signs * (1 << (kHalfBits - 1 - index % 4 * 4 - index / 4)) & 0x8000 * kBothHalves;
      return same_bits<uint32_t>(__hmul2(levels, scale)) ^ flips;
    }
  }

  // `row` and `index` are known at compile time, so all that the pairs have in common is computed once.
  __device__ uint32_t pair(int row, int index, const Codebook& book) const {
    constexpr uint32_t kLowMask = ((1 << kLow) - 1) * kBothHalves;
    const uint32_t word = kLow > 0 ? low_[row * kLow + index * kLow / kHalfBits] : 0;
    const int shift = index * kLow % kHalfBits;
    if constexpr (kBits == kHalfBits) return word;
    // As a product, the shift can use the unit that the masks leave idle.
    if constexpr (kIsScaledLate) return word * (1 << (kHalfBits - 2 - shift)) & 0xC000 * kBothHalves;
    const auto own = [row](__half2 rows) { return row == 0 ? __low2half2(rows) : __high2half2(rows); };
    if constexpr ((kCode & TileFormat::kFloatCodes) != 0) {
      const uint32_t scales =
          kBits == 8 ? scales_.at[0] : (sub_scales_ >> index / 8 * 8 & 0xFF * kBothHalves) << 7;
      return same_bits<uint32_t>(__hmul2(as_halves(word, shift), own(same_bits<__half2>(scales))));
    }

    Line both = line(index / 8, book);
    if constexpr ((kCode & TileFormat::kGrid) != 0)
      return grid_pair(word, signs_[row], index, own(both.scale));
    uint32_t codes;
    if constexpr ((kCode & TileFormat::kLevels) != 0) {
      const uint32_t selector = index % 4 * 0x0101 + 0x0400;
      codes = __byte_perm(look_up(word, book.levels), look_up(word >> kHalfBits, book.levels), selector);
      codes &= 0xFF * kBothHalves;
    } else if constexpr (kHigh > 0) {
      constexpr int kHighShift = TileFormat{kCode}.high_shift();
      constexpr uint32_t kHighMask = ((1 << kHigh) - 1) * kBothHalves << kHighShift;
      const uint32_t high = high_.at[row * kHigh + index * kHigh / kHalfBits];
      const int distance = index * kHigh % kHalfBits - kHighShift;
      codes =
          (word >> shift & kLowMask) | ((distance < 0 ? high << -distance : high >> distance) & kHighMask);
    } else {
      // A code within the low byte can stay where it is, with a smaller scale. That saves most shifts.
      constexpr int kExponentBias = 15;
      constexpr int kFractionBits = 10;
      codes = word >> shift / 8 * 8 & kLowMask << shift % 8;
      const uint32_t shrink = (kExponentBias - shift % 8) << kFractionBits;
      if (shift % 8 != 0) both.scale = __hmul2(both.scale, same_bits<__half2>(shrink * kBothHalves));
    }
    return same_bits<uint32_t>(__hfma2(same_bits<__half2>(codes), own(both.scale), own(both.base)));
  }

  uint32_t low_[kLow > 0 ? 2 * kLow : 1];
  High high_;
  uint32_t sub_scales_;
  uint32_t signs_[2];
  Scales scales_;
};

template <int... kCodes, typename Function>
__device__ __forceinline__ bool call_if_among(int code, Function function) {
  return ((code == kCodes && (function(Tile<kCodes>()), true)) || ...);
}

// These call `function` with an empty tile of the format, and are false if it is not of their kind. The
// choice is a warp's, so one launch can mix formats.
template <typename Function>
__device__ __forceinline__ bool with_integer_tile_of(TileFormat format, Function function) {
  constexpr int kMinimum = TileFormat::kMinimum;
  constexpr int kSub = TileFormat::kSubScales;
  constexpr int kLevels = TileFormat::kLevels;
  return call_if_among<4, 2 | TileFormat::kSigns, 2, 8, 5, 4 | kMinimum, 5 | kMinimum, 4 | kLevels,
                       4 | kLevels | kSub, 3 | kSub, 6 | kSub, 2 | kMinimum | kSub, 4 | kMinimum | kSub,
                       5 | kMinimum | kSub, 8 | kMinimum, 1>(format.code, function);
}

template <typename Function>
__device__ __forceinline__ bool with_float_tile_of(TileFormat format, Function function) {
  constexpr int kFloats = TileFormat::kFloatCodes;
  return call_if_among<kHalfBits, 4 | kFloats | TileFormat::kSubScales, 8 | kFloats>(format.code, function);
}

template <typename Function>
__device__ __forceinline__ bool with_tile_of(TileFormat format, Function function) {
  constexpr int kPoints = 8 | TileFormat::kSubScales | TileFormat::kGrid;
  return with_integer_tile_of(format, function) || with_float_tile_of(format, function) ||
         call_if_among<kPoints, kPoints | TileFormat::kNarrowPoints, kPoints | TileFormat::kShifts>(
             format.code, function);
}

#endif

}  // namespace doppio::cuda
