// Sums of products of bytes, four to a word: a weight's code times a signed activation.
//
//   VNNI, NEON dot product   one instruction adds all four products to the word
//   the others               one adds them in pairs, to the word's halves, which wrap. A group's sum starts
//   at
//                            minus the centre's share, so it ends within 16 bits and is widened only then.
//                            Whole bytes are signed, and are widened at every step.
#pragma once

#include "kernels/cpu/lanes.h"

namespace doppio::kernels::DOPPIO_ISA::lanes {

#if defined(__AVX512VNNI__) && defined(__AVX512BW__)
#define DOPPIO_VNNI 1
constexpr bool kHasSignedBytes = false;
#else
constexpr bool kHasSignedBytes = true;
#endif

#if defined(DOPPIO_VNNI) || defined(__ARM_FEATURE_DOTPROD)
constexpr bool kAddsPairs = false;
#else
constexpr bool kAddsPairs = true;
#endif

// The compiler would regroup a chain of integer sums until it runs out of registers.
DOPPIO_INLINE Words pinned(Words value) {
#if defined(__SSE2__)
  __asm__("" : "+v"(value));
#endif
  return value;
}

DOPPIO_INLINE Words add_halves(Words pairs) {
#if defined(__AVX512BW__)
  return as<Words>(_mm512_madd_epi16(as<__m512i>(pairs), _mm512_set1_epi16(1)));
#elif defined(__AVX2__)
  return as<Words>(_mm256_madd_epi16(as<__m256i>(pairs), _mm256_set1_epi16(1)));
#elif defined(__SSE2__)
  return as<Words>(_mm_madd_epi16(as<__m128i>(pairs), _mm_set1_epi16(1)));
#elif defined(__aarch64__)
  return vpaddlq_s16(as<int16x8_t>(pairs));
#else
  return (as<Words>(as<UnsignedWords>(pairs) << 16) >> 16) + (pairs >> 16);
#endif
}

// x86 multiplies an unsigned byte by a signed one, so a signed code hands its sign to the activation.
template <bool kIsSigned>
DOPPIO_INLINE Words pair_products(Words codes, Words activations) {
#if defined(__AVX512BW__)
  auto left = as<__m512i>(codes);
  auto right = as<__m512i>(activations);
  if (kIsSigned) right = _mm512_mask_sub_epi8(right, _mm512_movepi8_mask(left), __m512i{}, right);
  return as<Words>(_mm512_maddubs_epi16(kIsSigned ? _mm512_abs_epi8(left) : left, right));
#elif defined(__AVX2__)
  auto left = as<__m256i>(codes);
  auto right = as<__m256i>(activations);
  if (kIsSigned) right = _mm256_sign_epi8(right, left);
  return as<Words>(_mm256_maddubs_epi16(kIsSigned ? _mm256_abs_epi8(left) : left, right));
#else
  const auto even = [](Words bytes) { return as<Halves>(as<UnsignedHalves>(bytes) << 8) >> 8; };
  return as<Words>(even(codes) * even(activations) +
                   (as<Halves>(codes) >> 8) * (as<Halves>(activations) >> 8));
#endif
}

// kIsWhole: whether a code fills its byte.
template <bool kIsWhole>
DOPPIO_INLINE Words add_products(Words sums, Words codes, Words activations) {
#if defined(DOPPIO_VNNI)
  return as<Words>(_mm512_dpbusd_epi32(as<__m512i>(sums), as<__m512i>(codes), as<__m512i>(activations)));
#elif defined(__ARM_FEATURE_DOTPROD)
  return vdotq_s32(sums, as<int8x16_t>(codes), as<int8x16_t>(activations));
#else
  const Words pairs = pair_products<kIsWhole>(codes, activations);
  return pinned(kIsWhole ? sums + add_halves(pairs)
                         : as<Words>(as<UnsignedHalves>(sums) + as<UnsignedHalves>(pairs)));
#endif
}

template <bool kIsWhole>
DOPPIO_INLINE Floats total_of(Words sums) {
  return to_floats(kAddsPairs && !kIsWhole ? add_halves(sums) : sums);
}

// Each byte's entry in a table of 16, which fills every 16 bytes of `table`.
DOPPIO_INLINE Words look_up(Words table, Words indices) {
#if defined(__AVX512BW__)
  return as<Words>(_mm512_shuffle_epi8(as<__m512i>(table), as<__m512i>(indices)));
#elif defined(__AVX2__)
  return as<Words>(_mm256_shuffle_epi8(as<__m256i>(table), as<__m256i>(indices)));
#elif defined(__aarch64__)
  return as<Words>(vqtbl1q_u8(as<uint8x16_t>(table), as<uint8x16_t>(indices)));
#else
  uint8_t entries[kBytes];
  uint8_t bytes[kBytes];
  write(table, entries);
  write(indices, bytes);
  for (uint8_t& byte : bytes) byte = entries[byte];
  return read<Words>(bytes);
#endif
}

}  // namespace doppio::kernels::DOPPIO_ISA::lanes
