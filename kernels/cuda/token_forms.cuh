// The two forms in which a warp of the persistent kernel keeps its depth tiles of a token. Each can take a
// tile's activations, four from each lane, and multiply them by a tile of weights.
#pragma once

#include "adaptive_bit_op.cuh"
#include "fused_ops.cuh"
#include "persistent_arguments.h"

namespace doppio::cuda {

// For weights that are floating-point numbers.
class TokenHalves {
 public:
  static constexpr int kTileBytes = 2 * kTileDepth;
  static constexpr int kPieces = 1;  // That a warp multiplies at once.

  __device__ static void put(uint8_t* tile, Quad values, float gain) {
    transform(values, [&](float x) { return x * gain; });
    store<__half>(tile, place_of_half(threadIdx.x % kWarpSize * kVectorWidth, kChunkLength), values);
  }

  __device__ explicit TokenHalves(const uint8_t* tiles)
      : chunks_(reinterpret_cast<const uint4*>(tiles) + threadIdx.x % 4) {}

  // Gets ready for the `turn`th time that a row's pieces are multiplied.
  template <typename Tile>
  __device__ void fetch(int turn) {
    turn_ = turn;
  }

  // `index` is that of the tile in its turn.
  template <typename Tile>
  __device__ void multiply(const Tile& tile, const Codebook& book, int index) {
    multiply_tile<1>(tile, book, chunks_ + (2 * turn_ + index) * (kTileBytes / int{sizeof(uint4)}),
                     kRunsPerRow, sums_);
  }

  // Ends a row tile. The sum is of row lane / 4, and of eight rows further in odd lanes.
  __device__ float take_total() {
    const float total = threadIdx.x % 2 == 0 ? sums_[0][0] + sums_[1][0] : sums_[0][2] + sums_[1][2];
    memset(sums_, 0, sizeof sums_);
    return total;
  }

 private:
  const uint4* chunks_;
  int turn_ = 0;
  Sums<1> sums_ = {};
};

// For integer codes, which the tensor cores then take as bytes, unscaled. That is under half the instructions
// of decoding them. An activation is 16 bits under its tile's largest, as two signed digits. The right
// operand has a column for each digit of each run, and zeros elsewhere, so that a lane gets the sums of its
// own run:
//
//   [half, run, digit, 16] bytes, in the order of Tile::code_bytes()
//   [run, half] of the tile's scale, and the activations' sum over kCodeUnit
class TokenDigits {
 public:
  static constexpr int kTileBytes = kTokenTileBytes;
  static constexpr int kPieces = kMostPiecesAtOnce;

  __device__ static void put(uint8_t* tile, const Quad& values) {
    constexpr float kLargest = 127 * 257;
    constexpr int kLeastPeak = 0x0D000000;
    // Adding this leaves an integer in the low bits, with the low digit plus 128.
    constexpr float kRounder = 0x1.8p23F + kByteBias;
    const int lane = threadIdx.x % kWarpSize;

    // Magnitudes, and then NaN, are in the order of their bits.
    const float own = larger_magnitude(larger_magnitude(values.at[0], values.at[1]),
                                       larger_magnitude(values.at[2], values.at[3]));
    const float scale =
        __int_as_float(max(__reduce_max_sync(kWholeWarp, __float_as_int(own)), kLeastPeak)) * (1 / kLargest);
    float gain;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(gain) : "f"(scale));
    uint32_t bits[kVectorWidth];
    uint32_t sum = 0 - kVectorWidth * __float_as_uint(kRounder);
#pragma unroll
    for (int index = 0; index < kVectorWidth; ++index)
      sum += bits[index] = __float_as_uint(fmaf(values.at[index], gain, kRounder));

    const uint32_t pairs[2] = {__byte_perm(bits[0], bits[1], 0x5410), __byte_perm(bits[2], bits[3], 0x5410)};
    const bool is_odd = lane % 2 != 0;
    const uint32_t kept = is_odd ? pairs[1] : pairs[0];
    const uint32_t other = __shfl_xor_sync(kWholeWarp, is_odd ? pairs[0] : pairs[1], 1);
    auto* digits =
        reinterpret_cast<uint32_t*>(tile + lane / 4 % 2 * kHalfBytes + lane / 8 * 2 * sizeof(uint4)) +
        lane % 2 * 2 + lane / 2 % 2;
    digits[0] = __byte_perm(kept, other, is_odd ? 0x3715 : 0x7351);
    digits[4] = __byte_perm(kept, other, is_odd ? 0x2604 : 0x6240) ^ kByteBias * kEachByte;

    sum += __shfl_xor_sync(kWholeWarp, sum, 1);
    sum += __shfl_xor_sync(kWholeWarp, sum, 2);
    reinterpret_cast<float2*>(tile + 2 * kHalfBytes)[lane / 4] = {
        scale, static_cast<int>(sum) * (scale / kCodeUnit)};
  }

  // For the whole block, once.
  __device__ static void prepare() {
    if (threadIdx.x < kZeroUnits) zeros()[threadIdx.x] = {};
  }

  __device__ explicit TokenDigits(const uint8_t* tiles) {
    const int lane = threadIdx.x % kWarpSize;
    const bool has_column = lane / 8 == lane % 4;
    digits_ = has_column ? tiles + lane / 4 * sizeof(uint4) : reinterpret_cast<const uint8_t*>(zeros());
    stride_ = has_column ? 2 * kPieces * kTileBytes : 0;
    terms_ = tiles + 2 * kHalfBytes + lane % 4 * sizeof(float4);
  }

  // Shared memory limits the product's speed, so a token of one turn stays in the registers.
  template <typename Tile>
  __device__ void fetch(int turn) {
#pragma unroll
    for (int index = 0; index < 2 * kPieces; ++index) {
#pragma unroll
      for (int half = 0; half < 2; ++half)
        held_digits_[index][half] = *reinterpret_cast<const uint4*>(digits_ + turn * stride_ +
                                                                    index * kTileBytes + half * kHalfBytes);
      const float4 terms =
          *reinterpret_cast<const float4*>(terms_ + (2 * kPieces * turn + index) * kTileBytes);
      held_terms_[index] = {terms.x / Tile::kOddFactor, Tile::kHasHalves ? terms.y : terms.y + terms.w,
                            terms.w};
    }
  }

  template <typename Tile>
  __device__ void multiply(const Tile& tile, const Codebook& book, int index) {
    constexpr int kGroups = Tile::kHasHalves ? 2 : 1;
    constexpr int kSets = Tile::kOddFactor > 1 ? 2 : 1;
    int products[kGroups][kSets][4] = {};
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const int half = step / 2;
      const int odd = step % 2;
      const uint4 right = held_digits_[index][half];
      uint32_t left[4];
      tile.code_bytes(half, odd, book, left);
      multiply_add_bytes<Tile::kIsScaledLate>(products[half % kGroups][odd % kSets], left,
                                              odd ? right.z : right.x, odd ? right.w : right.y);
    }
    const float3 terms = held_terms_[index];
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const auto whole = [&](int row) {
        const auto of = [&](const int* digits) { return digits[2 * row] * 256 + digits[2 * row + 1]; };
        return static_cast<float>(kSets == 1 ? of(products[group][0])
                                             : of(products[group][0]) * Tile::kOddFactor +
                                                   of(products[group][kSets - 1]));
      };
      tile.add_scaled(group, book, {whole(0), whole(1)}, terms.x, group == 0 ? terms.y : terms.z, sums_);
    }
  }

  __device__ float take_total() {
    const bool is_odd = threadIdx.x % 2 != 0;
    const float sum =
        (is_odd ? sums_.y : sums_.x) + __shfl_xor_sync(kWholeWarp, is_odd ? sums_.x : sums_.y, 1);
    sums_ = {};
    return sum + __shfl_xor_sync(kWholeWarp, sum, 2);
  }

 private:
  static constexpr int kHalfBytes = kTileDepth;
  static_assert(kTileBytes == 2 * kHalfBytes + kRunsPerRow * sizeof(float4));

  static constexpr int kZeroUnits = 2 * kPieces * kTileBytes / sizeof(uint4);

  __device__ static uint4* zeros() {
    __shared__ uint4 units[kZeroUnits];
    return units;
  }

  __device__ static float larger_magnitude(float first, float second) {
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(first) : "f"(fabsf(first)), "f"(fabsf(second)));
    return first;
  }

  const uint8_t* digits_;
  int stride_;
  const uint8_t* terms_;
  uint4 held_digits_[2 * kPieces][2];
  float3 held_terms_[2 * kPieces];  // The unit of the products, and the sums of the groups.
  float2 sums_ = {};
};

}  // namespace doppio::cuda
