// Floats to bfloat16, which is a float's upper half: to the nearest, and a tie to even.
#pragma once

#include "kernels/cpu/vector.h"

namespace doppio::kernels::DOPPIO_ISA {

using Words = hn::Vec<hn::RebindToUnsigned<Floats>>;

constexpr hn::RebindToUnsigned<Floats> kWords;
constexpr uint32_t kUpperHalf = 0xffff0000;

// The result is in each word's upper half. Rounding a NaN's bits could make an infinity or a zero of it.
HWY_INLINE Words rounded(Vector value) {
  const Words bits = hn::BitCast(kWords, value);
  const Words is_odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
  const Vector nearest = hn::BitCast(kFloats, hn::Add(hn::Add(bits, is_odd), hn::Set(kWords, 0x7fff)));
  return hn::BitCast(kWords, hn::IfThenElse(hn::IsNaN(value), splat(__builtin_nanf("")), nearest));
}

// Rounds the first `count` lanes.
HWY_INLINE void store(Vector value, uint16_t* target, int64_t count) {
#if DOPPIO_BF16
  _mm256_mask_storeu_epi16(target, _bzhi_u32(~0U, count),
                           __builtin_bit_cast(__m256i, _mm512_cvtneps_pbh(value.raw)));
#else
  const hn::Rebind<uint16_t, Floats> narrow;
  const auto upper = hn::BitCast(hn::RebindToSigned<Floats>(), hn::ShiftRight<16>(rounded(value)));
  uint16_t halves[kLanes];
  hn::StoreU(hn::DemoteTo(narrow, upper), narrow, halves);
  __builtin_memcpy(target, halves, count * sizeof(uint16_t));
#endif
}

}  // namespace doppio::kernels::DOPPIO_ISA
