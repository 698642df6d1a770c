// Between vectors of floats and quantised bytes.
#pragma once

#include "kernels/cpu/vector.h"

namespace doppio::kernels::DOPPIO_ISA {

constexpr hn::RebindToSigned<Floats> kIntegers;
constexpr hn::Rebind<uint8_t, Floats> kBytes;

// The float 2^23 counts in ones, so with a byte in its low bits it is 2^23 plus that byte.
constexpr int32_t kUnitsBits = 0x4b000000;
constexpr float kUnits = 0x1p23F;

HWY_INLINE hn::Vec<decltype(kIntegers)> load_bytes(const uint8_t* source, int64_t lanes) {
  uint8_t partial[kLanes] = {};
  if (lanes < kLanes) __builtin_memcpy(partial, source, lanes);
  return hn::PromoteTo(kIntegers, hn::LoadU(kBytes, lanes < kLanes ? partial : source));
}

// Reads unsigned bytes whose zero point is 0, as after a ReLU, in one instruction fewer.
struct RectifiedByteReader {
  HWY_INLINE static Vector read(const uint8_t* source, int64_t lanes) {
    return hn::ConvertTo(kFloats, load_bytes(source, lanes));
  }
};

// Reads bytes less their zero point.
class ByteReader {
 public:
  explicit ByteReader(const Quantization& type)
      : bits_(kUnitsBits | type.flip), origin_(kUnits + static_cast<float>(type.zero)) {}

  HWY_INLINE Vector read(const uint8_t* source, int64_t lanes) const {
    const auto words = load_bytes(source, lanes);
    return hn::Sub(hn::BitCast(kFloats, hn::Xor(words, hn::Set(kIntegers, bits_))), splat(origin_));
  }

 private:
  int32_t bits_;
  float origin_;
};

// Calls `action` with the quickest reader of such bytes.
template <typename Action>
HWY_INLINE void with_reader(const Quantization& type, Action action) {
  if (type.zero == 0 && type.flip == 0) return action(RectifiedByteReader());
  action(ByteReader(type));
}

// Writes numbers that are already divided by the scale: clipped, rounded to even, and moved by the zero
// point.
class ByteWriter {
 public:
  // `bounds` are in the same units as the scale. A negative scale swaps them.
  explicit ByteWriter(const Quantization& type, const Bounds& bounds = Bounds({}))
      : low_(limit((__builtin_signbit(type.scale) ? bounds.high : bounds.low) / type.scale, type.zero)),
        high_(limit((__builtin_signbit(type.scale) ? bounds.low : bounds.high) / type.scale, type.zero)),
        zero_(type.zero),
        flip_(type.flip) {}

  HWY_INLINE void write(Vector steps, uint8_t* target, int64_t lanes) const {
    const Vector rounded = hn::Add(clip(steps, splat(low_), splat(high_)), splat(kRounder));
    const hn::RebindToUnsigned<Floats> words;
    const auto bytes =
        hn::TruncateTo(kBytes, hn::Add(hn::BitCast(words, rounded), hn::Set(words, zero_ - flip_)));
    uint8_t partial[kLanes];
    hn::StoreU(bytes, kBytes, lanes < kLanes ? partial : target);
    if (lanes < kLanes) __builtin_memcpy(target, partial, lanes);
  }

  // Writes `count` numbers that `steps(index, lanes)` gives.
  template <typename Steps>
  HWY_INLINE void write_row(uint8_t* target, int64_t count, Steps steps) const {
    int64_t first = 0;
    // Narrowing four vectors together takes half the instructions.
#if HWY_TARGET == HWY_AVX2
    const __m256i zero = _mm256_set1_epi16(static_cast<int16_t>(zero_));
    const __m256i least =
        _mm256_set1_epi8(static_cast<char>(static_cast<int32_t>(low_ + kRounder - kRounder) + zero_));
    const __m256i flip = _mm256_set1_epi8(static_cast<char>(flip_));
    for (; first + 4 * kLanes <= count; first += 4 * kLanes) {
      const auto whole = [&](int vector) {
        return _mm256_cvtps_epi32(hn::Min(steps(first + vector * kLanes, kLanes), splat(high_)).raw);
      };
      const auto halves = [&](int vector) {
        return _mm256_adds_epi16(_mm256_packs_epi32(whole(vector), whole(vector + 1)), zero);
      };
      const __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(halves(0), halves(2)),
                                                        _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(target + first),
                          _mm256_xor_si256(_mm256_max_epu8(bytes, least), flip));
    }
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
    const __m512i zero = _mm512_set1_epi16(static_cast<int16_t>(zero_));
    const __m512i least =
        _mm512_set1_epi8(static_cast<char>(static_cast<int32_t>(low_ + kRounder - kRounder) + zero_));
    const __m512i flip = _mm512_set1_epi8(static_cast<char>(flip_));
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    for (; first + 4 * kLanes <= count; first += 4 * kLanes) {
      const auto whole = [&](int vector) {
        return _mm512_cvtps_epi32(hn::Min(steps(first + vector * kLanes, kLanes), splat(high_)).raw);
      };
      const auto halves = [&](int vector) {
        return _mm512_adds_epi16(_mm512_packs_epi32(whole(vector), whole(vector + 1)), zero);
      };
      const __m512i bytes = _mm512_permutexvar_epi32(order, _mm512_packus_epi16(halves(0), halves(2)));
      _mm512_storeu_si512(target + first, _mm512_xor_si512(_mm512_max_epu8(bytes, least), flip));
    }
#endif
    for_each_vector(count - first, [&](int64_t index, int64_t lanes) {
      write(steps(first + index, lanes), target + first + index, lanes);
    });
  }

 private:
  // Adding this rounds, and leaves the two's complement in the low bits.
  static constexpr float kRounder = 1.5F * kUnits;

  static float limit(float steps, int32_t zero) {
    const auto low = static_cast<float>(-zero);
    const auto high = static_cast<float>(255 - zero);
    return steps < low ? low : steps > high ? high : steps;
  }

  float low_;
  float high_;
  int32_t zero_;
  int32_t flip_;
};

}  // namespace doppio::kernels::DOPPIO_ISA
