// The compiler's own vectors, for kernels that work on a vector's bytes, halves and words by turns. As in
// vector.h, nothing inline from a shared header may be called.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "kernels/cpu/unroll.h"

#define DOPPIO_INLINE inline __attribute__((always_inline))

namespace doppio::kernels::DOPPIO_ISA::lanes {

#if defined(__AVX512BW__)
constexpr int64_t kCount = 16;
#elif defined(__AVX2__)
constexpr int64_t kCount = 8;
#else
constexpr int64_t kCount = 4;
#endif

constexpr int64_t kBytes = 4 * kCount;
constexpr int kPanelVectors = 2;
constexpr int64_t kPanelWidth = kPanelVectors * kCount;

using Floats = float __attribute__((vector_size(kBytes)));
using Words = int32_t __attribute__((vector_size(kBytes)));
using UnsignedWords = uint32_t __attribute__((vector_size(kBytes)));
using Halves = int16_t __attribute__((vector_size(kBytes)));
using UnsignedHalves = uint16_t __attribute__((vector_size(kBytes)));

// Ways that a number is stored.
enum class Float16 : uint16_t {};
enum class Bfloat16 : uint16_t {};
enum class Float8 : uint8_t {};      // E4M3. It is loaded as float16 has those bits, which is over 256.
enum class PowerOfTwo : uint8_t {};  // A float's exponent.

template <typename To, typename From>
DOPPIO_INLINE To as(From value) {
  return __builtin_bit_cast(To, value);
}

template <typename T>
DOPPIO_INLINE T read(const void* source) {
  T value;
  __builtin_memcpy(&value, source, sizeof value);
  return value;
}

template <typename T>
DOPPIO_INLINE void write(T value, void* target) {
  __builtin_memcpy(target, &value, sizeof value);
}

DOPPIO_INLINE Words splat(int32_t value) { return Words{} + value; }
DOPPIO_INLINE Floats splat(float value) { return value - Floats{}; }
DOPPIO_INLINE Floats to_floats(Words words) { return __builtin_convertvector(words, Floats); }

DOPPIO_INLINE Floats multiply_add(Floats left, Floats right, Floats addend) {
#if defined(__AVX512BW__)
  return _mm512_fmadd_ps(left, right, addend);
#elif defined(__AVX2__) && defined(__FMA__)
  return _mm256_fmadd_ps(left, right, addend);
#elif defined(__aarch64__)
  return vfmaq_f32(addend, left, right);
#else
  return left * right + addend;
#endif
}

DOPPIO_INLINE UnsignedWords widen_halves(const void* source) {
#if defined(__AVX512BW__)
  return as<UnsignedWords>(_mm512_maskz_cvtepu16_epi32(0xFFFF, read<__m256i>(source)));
#elif defined(__AVX2__)
  return as<UnsignedWords>(_mm256_cvtepu16_epi32(read<__m128i>(source)));
#else
  using Narrow = uint16_t __attribute__((vector_size(2 * kCount)));
  return __builtin_convertvector(read<Narrow>(source), UnsignedWords);
#endif
}

DOPPIO_INLINE Words widen_bytes(const void* source) {
#if defined(__AVX512BW__)
  return as<Words>(_mm512_maskz_cvtepu8_epi32(0xFFFF, read<__m128i>(source)));
#elif defined(__AVX2__)
  return as<Words>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read<int64_t>(source))));
#else
  return as<Words>((UnsignedWords{} + read<uint32_t>(source)) >> UnsignedWords{0, 8, 16, 24} & 0xFF);
#endif
}

// A vector's worth of numbers of type T, at any alignment.
template <typename T>
Floats load(const void* source);

template <>
DOPPIO_INLINE Floats load<float>(const void* source) {
  return read<Floats>(source);
}

template <>
DOPPIO_INLINE Floats load<Bfloat16>(const void* source) {
  return as<Floats>(widen_halves(source) << 16);
}

template <>
DOPPIO_INLINE Floats load<Float16>(const void* source) {
#if defined(__AVX512BW__)
  return _mm512_maskz_cvtph_ps(0xFFFF, read<__m256i>(source));
#elif defined(__AVX2__) && defined(__F16C__)
  return _mm256_cvtph_ps(read<__m128i>(source));
#elif defined(__aarch64__)
  return vcvt_f32_f16(read<float16x4_t>(source));
#else
  // With its bits in a float's places, only the exponent's bias is wrong. A subnormal is a plain integer.
  const UnsignedWords bits = widen_halves(source);
  const Words magnitude = as<Words>(bits & 0x7FFF);
  const Words normal = (magnitude << 13) + (112 << 23) + ((magnitude >= 0x7C00) & (112 << 23));
  const Words result = magnitude < 0x400 ? as<Words>(to_floats(magnitude) * 0x1p-24F) : normal;
  return as<Floats>(as<UnsignedWords>(result) | (bits & 0x8000) << 16);
#endif
}

template <>
DOPPIO_INLINE Floats load<int8_t>(const void* source) {
#if defined(__AVX512BW__)
  return to_floats(as<Words>(_mm512_maskz_cvtepi8_epi32(0xFFFF, read<__m128i>(source))));
#elif defined(__AVX2__)
  return to_floats(as<Words>(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(read<int64_t>(source)))));
#else
  const UnsignedWords word = UnsignedWords{} + read<uint32_t>(source);
  return to_floats(as<Words>(word * UnsignedWords{1 << 24, 1 << 16, 1 << 8, 1}) >> 24);
#endif
}

template <>
DOPPIO_INLINE Floats load<PowerOfTwo>(const void* source) {
  return as<Floats>(widen_bytes(source) << 23);
}

template <>
DOPPIO_INLINE Floats load<Float8>(const void* source) {
  using Narrow = uint16_t __attribute__((vector_size(2 * kCount)));
#if defined(__AVX512BW__)
  const auto extended = as<Narrow>(_mm256_cvtepi8_epi16(read<__m128i>(source)));
#elif defined(__AVX2__)
  const auto extended = as<Narrow>(_mm_cvtepi8_epi16(_mm_cvtsi64_si128(read<int64_t>(source))));
#else
  using Signed = int8_t __attribute__((vector_size(kCount)));
  const auto extended = __builtin_convertvector(read<Signed>(source), Narrow);
#endif
  const Narrow halves = extended << 7 & 0xBFFF;
  return load<Float16>(&halves);
}

// Hints at memory that may lie past the end of anything; it is never read. More requests can be on their way
// to the second cache than to the nearest.
template <bool kToNearest = true>
DOPPIO_INLINE void prefetch(const void* base, int64_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer there could not be formed.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + offset), 0,
                     kToNearest ? 3 : 2);
}

}  // namespace doppio::kernels::DOPPIO_ISA::lanes
