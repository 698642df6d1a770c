// One row times weights in 8 bits: a step of a quantised recurrent layer.
#include "kernels/cpu/bytes.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

// The sum of this many products of 16 and 8 bits fits in 32.
constexpr int64_t kExactDepth = 512;

// Gives what one unit of the rounded numbers stands for, which is NaN unless the row is finite.
HWY_INLINE float round_to_16_bits(const float* row, int64_t count, int16_t* rounded) {
  constexpr float kLargestCode = 32767;
  constexpr float kLeastRange = 1e-30f;
  Vector range = splat(kLeastRange);
  Vector zero_if_finite = splat(0);
  for_each_vector(count, [&](int64_t index, int64_t lanes) {
    const Vector values = load(row + index, lanes);
    range = hn::Max(range, hn::Abs(values));
    zero_if_finite = hn::Add(zero_if_finite, hn::Sub(values, values));
  });
  range = hn::MaxOfLanes(kFloats, range);

  constexpr hn::Rebind<int16_t, Floats> kRounded;
  const Vector factor = hn::Div(splat(kLargestCode), range);
  for_each_vector(count, [&](int64_t index, int64_t lanes) {
    const auto nearest = hn::NearestInt(hn::Mul(load(row + index, lanes), factor));
    hn::StoreU(hn::DemoteTo(kRounded, nearest), kRounded, rounded + index);
  });
  return hn::GetLane(range) / kLargestCode + sum_of_lanes(zero_if_finite);
}

HWY_INLINE void add_panel(const int16_t* rounded, int64_t count, const int8_t* codes, Vector unit,
                          const float* scales, float* output) {
#if HWY_TARGET == HWY_SCALAR
  for (int64_t column = 0; column < kPanelWidth; ++column) {
    int32_t sum = 0;
    for (int64_t step = 0; step < count; ++step)
      sum += rounded[step] * codes[(step / 2 * kPanelWidth + column) * 2 + step % 2];
    output[column] += static_cast<float>(sum) * hn::GetLane(unit) * scales[column];
  }
#else
  constexpr hn::Repartition<int16_t, Floats> kPairs;
  constexpr hn::Rebind<int8_t, decltype(kPairs)> kCodes;
  // Some instruction sets keep a sum in two vectors.
  decltype(hn::Zero(kIntegers)) sums[kTileVectors][2];
  DOPPIO_UNROLL for (auto& sum : sums) sum[0] = sum[1] = hn::Zero(kIntegers);
  for (int64_t step = 0; step < count; step += 2) {
    int32_t word = 0;
    __builtin_memcpy(&word, rounded + step, sizeof word);
    const auto pair = hn::BitCast(kPairs, hn::Set(kIntegers, word));
    DOPPIO_UNROLL for (auto& sum : sums) {
      const auto weights = hn::PromoteTo(kPairs, hn::LoadU(kCodes, codes));
      sum[0] = hn::ReorderWidenMulAccumulate(kIntegers, pair, weights, sum[0], sum[1]);
      codes += 2 * kLanes;
    }
  }
  DOPPIO_UNROLL for (auto& sum : sums) {
    const Vector exact = hn::ConvertTo(kFloats, hn::RearrangeToOddPlusEven(sum[0], sum[1]));
    store(hn::MulAdd(exact, hn::Mul(unit, load(scales)), load(output)), output);
    scales += kLanes;
    output += kLanes;
  }
#endif
}

}  // namespace

HWY_FLATTEN void multiply_by_bytes(const RowByBytes& product) {
  const int64_t padded_depth = product.depth + product.depth % 2;
  __builtin_memset(product.output, 0, product.columns * sizeof(float));
  for (int64_t first = 0; first < product.depth; first += kExactDepth) {
    const int64_t count = smaller(kExactDepth, product.depth - first);
    int16_t rounded[kExactDepth];
    const Vector unit = splat(round_to_16_bits(product.row + first, count, rounded));
    for (int64_t column = 0; column < product.columns; column += kPanelWidth) {
      add_panel(rounded, count, product.codes + column * padded_depth + first * kPanelWidth, unit,
                product.scales + column, product.output + column);
    }
  }
}

}  // namespace doppio::kernels::DOPPIO_ISA
