#include "quantize/packing.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"

namespace doppio::quantize {
namespace {

uint16_t half_of(float number) {
  uint16_t half = 0;
  convert_elements(&number, DType::kFloat32, &half, DType::kFloat16, 1);
  return half;
}

// Byte j of each `run` takes `bits` bits, from `shift` up, of codes j, j + run and so on, low bits first.
struct Field {
  int bits;
  size_t run;
  int shift = 0;
};

// Writes a block from its start to its end.
class BlockWriter {
 public:
  explicit BlockWriter(uint8_t* block) : next_(block) {}

  BlockWriter& number(uint32_t value, int bytes) {
    for (int index = 0; index < bytes; ++index) *next_++ = static_cast<uint8_t>(value >> 8 * index);
    return *this;
  }

  BlockWriter& half(float value) { return number(half_of(value), 2); }

  template <typename T>
  BlockWriter& pack(const T* codes, size_t count, const Field& field) {
    const int mask = (1 << field.bits) - 1;
    for (const T* end = codes + count; codes != end; next_ += field.run) {
      std::fill_n(next_, field.run, 0);
      for (int place = 0; place < 8; place += field.bits, codes += field.run) {
        for (size_t index = 0; index < field.run; ++index)
          next_[index] |= (codes[index] >> field.shift & mask) << place;
      }
    }
    return *this;
  }

  template <typename T>
  BlockWriter& bytes(const T* numbers, size_t count) {
    return pack(numbers, count, {8, count});
  }

  // A byte is a fraction of 256, and its digits in base three are the codes.
  BlockWriter& digits(const uint8_t* codes, int run, int count) {
    constexpr int kDigits = 5;
    constexpr int kValues = 243;
    for (int index = 0; index < run; ++index) {
      int value = 0;
      for (int digit = 0; digit < kDigits; ++digit)
        value = 3 * value + (digit < count ? codes[digit * run + index] : 0);
      number((value * 256 + kValues - 1) / kValues, 1);
    }
    return *this;
  }

 private:
  uint8_t* next_;
};

// Q4_K and Q5_K. The last four groups' high bits ride on the first four's bytes.
void pack_six_bit_pairs(const BlockTerms& terms, BlockWriter& out) {
  for (const int* numbers : {terms.sub_scales, terms.sub_minimums}) {
    for (int group = 0; group < 4; ++group) out.number(numbers[group] | numbers[group + 4] >> 4 << 6, 1);
  }
  for (int group = 4; group < 8; ++group)
    out.number((terms.sub_scales[group] & 15) | terms.sub_minimums[group] << 4, 1);
}

void pack_with_sub_scales(const EncodingInfo& info, const BlockTerms& terms, const uint8_t* codes,
                          BlockWriter& out) {
  const auto [scale, minimum] = terms.scaling;
  int biased[BlockTerms::kMostGroups];
  std::ranges::transform(terms.sub_scales, biased, [](int sub_scale) { return sub_scale + 32; });
  switch (info.encoding) {
    case Encoding::kQ2K:
      for (int group = 0; group < 16; ++group)
        out.number(terms.sub_scales[group] | terms.sub_minimums[group] << 4, 1);
      out.pack(codes, 256, {2, 32}).half(scale).half(-minimum);
      return;
    case Encoding::kQ3K:
      out.pack(codes, 256, {1, 32, 2}).pack(codes, 256, {2, 32});
      out.pack(biased, 16, {4, 8}).pack(biased, 16, {2, 4, 4}).half(scale);
      return;
    case Encoding::kQ6K:
      out.pack(codes, 256, {4, 64}).pack(codes, 256, {2, 32, 4}).bytes(terms.sub_scales, 16).half(scale);
      return;
    case Encoding::kIq4Xs:
      out.half(scale).pack(biased, 8, {2, 1, 4}).pack(biased, 8, {4, 1}).pack(codes, 256, {4, 16});
      return;
    default:
      pack_six_bit_pairs(terms, out.half(scale).half(-minimum));
      if (info.bits == 5) out.pack(codes, 256, {1, 32, 4});
      out.pack(codes, 256, {4, 32});
  }
}

void pack_with_one_scale(const EncodingInfo& info, const BlockTerms& terms, const uint8_t* codes,
                         BlockWriter& out) {
  constexpr int kExponentBias = 127;
  const auto [scale, minimum] = terms.scaling;
  switch (info.encoding) {
    case Encoding::kQ8_0:
      out.half(scale).bytes(terms.levels, 32);
      return;
    case Encoding::kMxfp4:
      out.number(std::ilogb(scale) + kExponentBias, 1).pack(codes, 32, {4, 16});
      return;
    case Encoding::kTq1_0:
      out.digits(codes, 32, 5).digits(codes + 160, 16, 5).digits(codes + 240, 4, 4).half(scale);
      return;
    case Encoding::kTq2_0:
      out.pack(codes, 256, {2, 32}).half(scale);
      return;
    case Encoding::kTernary1:
      out.half(scale).pack(codes, 64, {2, 16});
      return;
    default:
      out.half(scale);
      if (info.has_minimum) out.half(minimum);
      if (info.bits == 5) out.pack(codes, 32, {1, 1, 4});
      out.pack(codes, 32, {4, 16});
  }
}

// Four numbers' bits from `shift` up, side by side.
template <typename T>
uint32_t four_fields(const T* numbers, int bits, int shift = 0) {
  uint32_t word = 0;
  for (int index = 0; index < 4; ++index)
    word |= (numbers[index] >> shift & ((1U << bits) - 1)) << index * bits;
  return word;
}

// The scale is in quarters, each over four sub-scales.
void pack_iq1_m(const BlockTerms& terms, const int* sub_scales, BlockWriter& out) {
  int nibbles[32];
  for (int point = 0; point < 32; ++point)
    nibbles[point] = terms.points[point] >> 8 | terms.signs[point] << 3;
  out.bytes(terms.points, 32).pack(nibbles, 32, {4, 1});
  const uint32_t scale = half_of(terms.scaling.scale);
  for (ptrdiff_t quarter = 0; quarter < 4; ++quarter)
    out.number(four_fields(sub_scales + 4 * quarter, 3) | scale >> 4 * quarter << 12, 2);
}

void pack_grid(const EncodingInfo& info, const BlockTerms& terms, BlockWriter& out) {
  constexpr ptrdiff_t kChunks = 8;
  const uint16_t* points = terms.points;
  const uint8_t* signs = terms.signs;
  int stored[BlockTerms::kMostGroups];
  std::ranges::transform(terms.sub_scales, stored, [](int odd) { return odd / 2; });
  const auto signs_under_sub_scale = [&](ptrdiff_t chunk) {
    return four_fields(signs + 4 * chunk, 7) | static_cast<uint32_t>(stored[chunk]) << 28;
  };
  if (info.encoding == Encoding::kIq1M) return pack_iq1_m(terms, stored, out);

  out.half(terms.scaling.scale);
  switch (info.encoding) {
    case Encoding::kIq1S:
      out.bytes(points, 32);
      for (ptrdiff_t chunk = 0; chunk < kChunks; ++chunk)
        out.number(four_fields(points + 4 * chunk, 3, 8) | stored[chunk] << 12 | signs[4 * chunk] << 15, 2);
      return;
    case Encoding::kIq2Xxs:
      for (ptrdiff_t chunk = 0; chunk < kChunks; ++chunk)
        out.bytes(points + 4 * chunk, 4).number(signs_under_sub_scale(chunk), 4);
      return;
    case Encoding::kIq2Xs:
      for (int point = 0; point < 32; ++point) out.number(points[point] | signs[point] << 9, 2);
      out.pack(stored, 16, {4, 1});
      return;
    case Encoding::kIq2S:
      out.bytes(points, 32).bytes(signs, 32).pack(points, 32, {2, 1, 8}).pack(stored, 16, {4, 1});
      return;
    case Encoding::kIq3Xxs:
      out.bytes(points, 64);
      for (ptrdiff_t chunk = 0; chunk < kChunks; ++chunk) out.number(signs_under_sub_scale(chunk), 4);
      return;
    default:
      out.bytes(points, 64).pack(points, 64, {1, 1, 8}).bytes(signs, 32).pack(stored, 8, {4, 1});
  }
}

}  // namespace

void pack_block(const EncodingInfo& info, const BlockTerms& terms, uint8_t* block) {
  BlockWriter out(block);
  if (info.grid != nullptr) return pack_grid(info, terms, out);

  uint8_t codes[kLargestBlock];
  std::transform(terms.levels, terms.levels + info.block_size, codes, [&](int8_t level) {
    return info.levels != nullptr ? std::find(info.levels, info.levels + 16, level) - info.levels
                                  : level + info.offset;
  });
  (info.has_sub_scales() ? pack_with_sub_scales : pack_with_one_scale)(info, terms, codes, out);
}

}  // namespace doppio::quantize
