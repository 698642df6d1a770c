// Between vectors of floats and quantised bytes.
#pragma once

#include "kernels/cpu/vector.h"

namespace doppio::kernels::DOPPIO_ISA {

constexpr hn::RebindToSigned<Floats> kIntegers;
constexpr hn::Rebind<uint8_t, Floats> kBytes;

// The float 2^23 counts in ones, so with a byte in its low bits it is 2^23 plus that byte.
constexpr int32_t kUnitsBits = 0x4b000000;
constexpr float kUnits = 0x1p23F;

// Reads bytes less their zero point.
class ByteReader {
 public:
  explicit ByteReader(const Quantization& type)
      : bits_(kUnitsBits | type.flip), origin_(kUnits + static_cast<float>(type.zero)) {}

  HWY_INLINE Vector read(const uint8_t* source, int64_t lanes) const {
    uint8_t partial[kLanes] = {};
    if (lanes < kLanes) __builtin_memcpy(partial, source, lanes);
    const auto words = hn::PromoteTo(kIntegers, hn::LoadU(kBytes, lanes < kLanes ? partial : source));
    return hn::Sub(hn::BitCast(kFloats, hn::Xor(words, hn::Set(kIntegers, bits_))), splat(origin_));
  }

 private:
  int32_t bits_;
  float origin_;
};

// Writes numbers that are already divided by the scale: clipped, rounded to even, and moved by the zero
// point.
class ByteWriter {
 public:
  // `bounds` are in the same units as the scale.
  explicit ByteWriter(const Quantization& type, const Bounds& bounds = Bounds({}))
      : low_(limit(bounds.low / type.scale, type.zero)),
        high_(limit(bounds.high / type.scale, type.zero)),
        offset_(type.zero - type.flip) {}

  HWY_INLINE void write(Vector steps, uint8_t* target, int64_t lanes) const {
    // Adding 1.5 * 2^23 rounds, and leaves the two's complement in the low bits.
    const Vector rounded = hn::Add(clip(steps, splat(low_), splat(high_)), splat(1.5F * kUnits));
    const hn::RebindToUnsigned<Floats> words;
    const auto bytes = hn::TruncateTo(kBytes, hn::Add(hn::BitCast(words, rounded), hn::Set(words, offset_)));
    uint8_t partial[kLanes];
    hn::StoreU(bytes, kBytes, lanes < kLanes ? partial : target);
    if (lanes < kLanes) __builtin_memcpy(target, partial, lanes);
  }

 private:
  static float limit(float steps, int32_t zero) {
    const auto low = static_cast<float>(-zero);
    const auto high = static_cast<float>(255 - zero);
    return steps < low ? low : steps > high ? high : steps;
  }

  float low_;
  float high_;
  uint32_t offset_;
};

}  // namespace doppio::kernels::DOPPIO_ISA
