// Making the operands of bfloat16 products.
#include "kernels/cpu/bfloat16_gemm.h"
#include "kernels/cpu/scores.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

template <typename Prologue>
HWY_INLINE HWY_FLATTEN void round_with(const RoundedCopy copy, Prologue prologue) {
  const int64_t whole = copy.columns / kLanes * kLanes;
  for (int64_t row = 0; whole > 0 && row < copy.rows; ++row) {
    const float* input = copy.input + row * copy.input_stride;
    uint16_t* output = copy.output + row * copy.output_stride;
    for (int64_t column = 0; column < whole; column += kLanes)
      store(prologue(load(input + column), column, kLanes), output + column, kLanes);
  }
  for (int64_t column = whole; column < copy.padded_columns; column += kLanes) {
    const int64_t lanes = column == whole ? copy.columns - whole : 0;
    const int64_t written = smaller(kLanes, copy.padded_columns - column);
    for (int64_t row = 0; row < copy.rows; ++row) {
      const Vector value = prologue(load(copy.input + row * copy.input_stride + whole, lanes), whole, lanes);
      store(value, copy.output + row * copy.output_stride + column, written);
    }
  }
}

void round_rows(const RoundedCopy& copy) {
  if (copy.scale == nullptr && copy.shift == nullptr && copy.low == -kInfinity)
    return round_with(copy, [](Vector x, int64_t, int64_t) { return x; });
  round_with(copy, [scales = copy.scale, shifts = copy.shift, low = copy.low](Vector x, int64_t column,
                                                                              int64_t lanes) {
    const Vector scale = scales != nullptr ? load(scales + column, lanes) : splat(1);
    const Vector shift = shifts != nullptr ? load(shifts + column, lanes) : splat(-0.0F);
    return clip(hn::MulAdd(x, scale, shift), splat(low), splat(kInfinity));
  });
}

HWY_INLINE void interleave_pair(const float* even, const float* odd, uint16_t* pairs) {
  for (int64_t column = 0; column < kBfloat16Block; column += kLanes) {
#if DOPPIO_BF16
    const auto halves =
        __builtin_bit_cast(__m512i, _mm512_cvtne2ps_pbh(load(odd + column).raw, load(even + column).raw));
    const Words order =
        hn::Add(hn::Mul(hn::Iota(kWords, 0), hn::Set(kWords, 0x10001)), hn::Set(kWords, kLanes << 16));
    _mm512_storeu_si512(pairs + 2 * column, _mm512_permutexvar_epi16(order.raw, halves));
#else
    const Words lower = hn::ShiftRight<16>(rounded(load(even + column)));
    const Words upper = hn::And(rounded(load(odd + column)), hn::Set(kWords, kUpperHalf));
    hn::StoreU(hn::Or(lower, upper), kWords, reinterpret_cast<uint32_t*>(pairs) + column);
#endif
  }
}

HWY_FLATTEN void interleave(const float* input, int64_t rows, int64_t stride, uint16_t* panel) {
  for (int64_t row = 0; row < rows; row += 2)
    interleave_pair(input + row * stride, input + (row + 1) * stride, panel + row * kBfloat16Block);
}

void copy_rows(const PaddedCopy& given) {
  const PaddedCopy copy = given;
  for (int64_t row = 0; row < copy.rows; ++row) {
    const uint16_t* input = copy.input + row * copy.input_stride;
    uint16_t* output = copy.output + row * copy.output_stride;
#if DOPPIO_BF16
    const auto first = [](int64_t count) { return count < 32 ? _bzhi_u32(~0U, count > 0 ? count : 0) : ~0U; };
    for (int64_t column = 0; column < copy.padded_columns; column += 32) {
      _mm512_mask_storeu_epi16(output + column, first(copy.padded_columns - column),
                               _mm512_maskz_loadu_epi16(first(copy.columns - column), input + column));
    }
#else
    __builtin_memcpy(output, input, copy.columns * sizeof(uint16_t));
    __builtin_memset(output + copy.columns, 0, (copy.padded_columns - copy.columns) * sizeof(uint16_t));
#endif
  }
}

// An infinity has none.
HWY_FLATTEN void remainders(const float* input, float* output, int64_t count) {
  for_each_vector(count, [=](int64_t index, int64_t lanes) {
    const Vector value = load(input + index, lanes);
    const Vector rest =
        hn::Sub(value, hn::BitCast(kFloats, hn::And(rounded(value), hn::Set(kWords, kUpperHalf))));
    store(hn::IfThenElseZero(hn::Lt(hn::Abs(rest), splat(kInfinity)), rest), output + index, lanes);
  });
}

void exponentiate_rounded(const ScoreRows& block, uint16_t* weights, int64_t stride) {
  exponentiate_to(block, weights, stride);
}

constexpr Bfloat16Table table_of(const char* name, double products_per_cycle) {
  return {name,      products_per_cycle, gemm_bfloat16, round_rows,
          copy_rows, interleave,         remainders,    exponentiate_rounded};
}

#if DOPPIO_AMX
constexpr Bfloat16Table kTable = table_of("gemm_bf16_amx", 128);
#elif DOPPIO_BF16
constexpr Bfloat16Table kTable = table_of("gemm_bf16_avx512", 4 * kLanes);
#else
constexpr Bfloat16Table kTable = table_of("gemm_bf16", kLanes);
#endif

}  // namespace

const Bfloat16Table& bfloat16_table() { return kTable; }

}  // namespace doppio::kernels::DOPPIO_ISA
