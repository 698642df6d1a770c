// c [rows,columns] = a [rows,depth] x b [depth,columns], a block of 32x32 sums at a time, over the whole
// depth. A 32-bit word of either operand holds two neighbours along the depth. AMX and AVX-512 BF16 multiply
// such pairs as they are; other CPUs widen them, since a bfloat16 is the upper half of a float.
#include "kernels/cpu/bfloat16_table.h"
#include "kernels/cpu/vector.h"

#if DOPPIO_AMX
#include "kernels/cpu/tiles.h"
#endif

namespace doppio::kernels::DOPPIO_ISA {
namespace {

using Words = hn::Vec<hn::RebindToUnsigned<Floats>>;

constexpr hn::RebindToUnsigned<Floats> kWords;
constexpr int64_t kBlock = kBfloat16Block;
constexpr int64_t kPair = 2;
[[maybe_unused]] constexpr uint32_t kUpperHalf = 0xffff0000;

// The result is in each word's upper half. Rounding a NaN's bits could make an infinity or a zero of it.
[[maybe_unused]] HWY_INLINE Words rounded(Vector value) {
  const Words bits = hn::BitCast(kWords, value);
  const Words is_odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
  const Vector nearest = hn::BitCast(kFloats, hn::Add(hn::Add(bits, is_odd), hn::Set(kWords, 0x7fff)));
  return hn::BitCast(kWords, hn::IfThenElse(hn::IsNaN(value), splat(__builtin_nanf("")), nearest));
}

HWY_FLATTEN void round_row(const float* input, uint16_t* output, int64_t count) {
  for_each_vector(count, [=](int64_t index, int64_t lanes) {
    const Vector value = load(input + index, lanes);
#if DOPPIO_BF16
    const __m256bh halves = _mm512_cvtneps_pbh(value.raw);
#else
    const hn::Rebind<uint16_t, Floats> narrow;
    const auto upper = hn::BitCast(hn::RebindToSigned<Floats>(), hn::ShiftRight<16>(rounded(value)));
    uint16_t halves[kLanes];
    hn::StoreU(hn::DemoteTo(narrow, upper), narrow, halves);
#endif
    __builtin_memcpy(output + index, &halves, lanes * sizeof(uint16_t));
  });
}

void interleave(const float* even, const float* odd, uint16_t* pairs) {
  for (int64_t column = 0; column < kBlock; column += kLanes) {
#if DOPPIO_BF16
    const auto halves =
        __builtin_bit_cast(__m512i, _mm512_cvtne2ps_pbh(load(odd + column).raw, load(even + column).raw));
    const Words order =
        hn::Add(hn::Mul(hn::Iota(kWords, 0), hn::Set(kWords, 0x10001)), hn::Set(kWords, kLanes << 16));
    _mm512_storeu_si512(pairs + kPair * column, _mm512_permutexvar_epi16(order.raw, halves));
#else
    const Words lower = hn::ShiftRight<16>(rounded(load(even + column)));
    const Words upper = hn::And(rounded(load(odd + column)), hn::Set(kWords, kUpperHalf));
    hn::StoreU(hn::Or(lower, upper), kWords, reinterpret_cast<uint32_t*>(pairs) + column);
#endif
  }
}

struct Block {
  int64_t rows;
  int64_t depth;
  const uint16_t* a;
  int64_t a_stride;
  const uint16_t* b;

  // The block's share of the next panel, which may lie past the weights and is never read.
  uintptr_t prefetch;
  int64_t prefetch_lines;  // For each block of the depth.
};

constexpr int64_t kCacheLine = 64;

#if DOPPIO_AMX

// Registers 0 to 3 are the four quarters of the sums, 4 and 5 their rows, 6 and 7 their columns.
HWY_INLINE void multiply_block(const Block& block, float* sums) {
  constexpr int64_t kPanelRowBytes = kPair * kBlock * sizeof(uint16_t);
  constexpr int64_t kSumRowBytes = kBlock * sizeof(float);
  const int64_t row_bytes = block.a_stride * static_cast<int64_t>(sizeof(uint16_t));
  const bool is_tall = block.rows > kUnitRows;
  uintptr_t prefetch = block.prefetch;
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (int64_t step = 0; step < block.depth; step += kBlock) {
    const uint16_t* weights = block.b + step * kBlock;
    _tile_stream_loadd(4, block.a + step, row_bytes);
    _tile_loadd(6, weights, kPanelRowBytes);
    _tile_dpbf16ps(0, 4, 6);
    _tile_loadd(7, weights + kBlock, kPanelRowBytes);
    _tile_dpbf16ps(1, 4, 7);
    if (is_tall) {
      _tile_stream_loadd(5, block.a + kUnitRows * block.a_stride + step, row_bytes);
      _tile_dpbf16ps(2, 5, 6);
      _tile_dpbf16ps(3, 5, 7);
    }
    for (int64_t line = 0; line < block.prefetch_lines; ++line, prefetch += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);  // NOLINT(performance-no-int-to-ptr)
  }
  Tiles::order_memory(sums);
  _tile_stored(0, sums, kSumRowBytes);
  _tile_stored(1, sums + kLanes, kSumRowBytes);
  _tile_stored(2, sums + kUnitRows * kBlock, kSumRowBytes);
  _tile_stored(3, sums + kUnitRows * kBlock + kLanes, kSumRowBytes);
  Tiles::order_memory(sums);
}

#else

// Adds the products of both numbers in each word.
HWY_INLINE void accumulate(Vector& total, Words left, Words right) {
#if DOPPIO_BF16
  asm("vdpbf16ps %2, %1, %0" : "+v"(total.raw) : "v"(left.raw), "v"(right.raw));
#else
  const auto first_of = [](Words pairs) { return hn::BitCast(kFloats, hn::ShiftLeft<16>(pairs)); };
  const auto second_of = [](Words pairs) {
    return hn::BitCast(kFloats, hn::And(pairs, hn::Set(kWords, kUpperHalf)));
  };
  total = hn::MulAdd(second_of(left), second_of(right), hn::MulAdd(first_of(left), first_of(right), total));
#endif
}

// kRows x kVectors sums, from `row` and `column` on.
template <int kRows, int kVectors>
HWY_FLATTEN void multiply_part(const Block& given, int64_t row, int64_t column, float* sums) {
  const Block block = given;
  Vector totals[kRows * kVectors];
  DOPPIO_UNROLL for (Vector& total : totals) total = splat(0);
  uintptr_t prefetch = block.prefetch;
  for (int64_t step = 0; step < block.depth; step += kPair) {
    __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);  // NOLINT(performance-no-int-to-ptr)
    prefetch += block.prefetch_lines * kCacheLine * kPair / kBlock;
    DOPPIO_UNROLL for (int index = 0; index < kRows * kVectors; ++index) {
      uint32_t pair = 0;
      __builtin_memcpy(&pair, block.a + (row + index / kVectors) * block.a_stride + step, sizeof pair);
      const uint16_t* weights = block.b + step * kBlock + kPair * (column + index % kVectors * kLanes);
      const Words left = hn::Set(kWords, pair);
      const Words right = hn::LoadU(kWords, reinterpret_cast<const uint32_t*>(weights));
      accumulate(totals[index], left, right);
    }
  }
  DOPPIO_UNROLL for (int index = 0; index < kRows * kVectors; ++index) {
    store(totals[index], sums + (row + index / kVectors) * kBlock + column + index % kVectors * kLanes);
  }
}

void multiply_block(const Block& block, float* sums) {
  constexpr int kRows = 4;
  constexpr int kVectors = 2;
  if (block.rows == 1) return multiply_part<1, kBlock / kLanes>(block, 0, 0, sums);
  int64_t row = 0;
#if DOPPIO_BF16
  // The instruction's latency needs 12 sums.
  for (; row + kRows < block.rows; row += 2 * kRows) multiply_part<2 * kRows, kVectors>(block, row, 0, sums);
#endif
  for (; row < block.rows; row += kRows) {
    for (int64_t column = 0; column < kBlock; column += kVectors * kLanes)
      multiply_part<kRows, kVectors>(block, row, column, sums);
  }
}

#endif

HWY_FLATTEN void gemm_bfloat16(const Bfloat16Gemm& given) {
  const Bfloat16Gemm product = given;
  const Epilogue& epilogue = product.epilogue;
  const Bounds bounds(epilogue.activation);
  const int64_t strips = (product.rows + kBlock - 1) / kBlock;
  const int64_t lines = (kBlock + strips - 1) / strips;
  alignas(kCacheLine) float sums[kBlock * kBlock];
#if DOPPIO_AMX
  const Tiles tiles;
#endif
  for (int64_t column = 0; column < product.columns; column += kBlock) {
    const uint16_t* panel = product.b + column * product.depth;
    auto prefetch = reinterpret_cast<uintptr_t>(panel + kBlock * product.depth);
    for (int64_t row = 0; row < product.rows; row += kBlock) {
      const int64_t rows = smaller(kBlock, product.rows - row);
      multiply_block(
          {rows, product.depth, product.a + row * product.a_stride, product.a_stride, panel, prefetch, lines},
          sums);
      prefetch += product.depth / kBlock * lines * kCacheLine;

      for_each_vector(smaller(kBlock, product.columns - column), [&](int64_t first, int64_t lanes) {
        const Vector bias = epilogue.bias != nullptr ? load(epilogue.bias + column + first, lanes) : splat(0);
        for (int64_t index = 0; index < rows; ++index) {
          const int64_t offset = (row + index) * product.c_stride + column + first;
          Vector result = hn::Add(load(sums + index * kBlock + first), bias);
          if (epilogue.addend != nullptr) result = hn::Add(result, load(epilogue.addend + offset, lanes));
          store(clip(result, splat(bounds.low), splat(bounds.high)), product.c + offset, lanes);
        }
      });
    }
  }
}

#if DOPPIO_AMX
constexpr Bfloat16Table kTable = {"gemm_bf16_amx", 128, gemm_bfloat16, round_row, interleave};
#elif DOPPIO_BF16
constexpr Bfloat16Table kTable = {"gemm_bf16_avx512", 4 * kLanes, gemm_bfloat16, round_row, interleave};
#else
constexpr Bfloat16Table kTable = {"gemm_bf16", kLanes, gemm_bfloat16, round_row, interleave};
#endif

}  // namespace

const Bfloat16Table& bfloat16_table() { return kTable; }

}  // namespace doppio::kernels::DOPPIO_ISA
