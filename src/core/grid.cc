#include "core/grid.h"

#include <array>
#include <bit>
#include <cstring>

#include "core/grid_points.h"

namespace doppio {
namespace {

constexpr int kChunksInBlock = 8;
constexpr int kSpareSignShift = 28;
constexpr uint32_t kStoredSigns = (1U << kSpareSignShift) - 1;

constexpr int shift_of_weight(int weight) { return weight % 4 * 8 + weight / 4 * 4; }

template <int kWidth, size_t kCount>
constexpr std::array<uint32_t, kCount> as_words(const uint16_t (&points)[kCount]) {
  constexpr int kBits = 16 / kWidth;
  std::array<uint32_t, kCount> words = {};
  for (size_t point = 0; point < kCount; ++point) {
    for (int weight = 0; weight < kWidth; ++weight)
      words[point] |= (points[point] >> weight * kBits & ((1U << kBits) - 1)) << shift_of_weight(weight);
  }
  return words;
}

constexpr auto kIq1Points = as_words<8>(grid_points::kIq1);
constexpr auto kIq2XxsPoints = as_words<8>(grid_points::kIq2Xxs);
constexpr auto kIq2XsPoints = as_words<8>(grid_points::kIq2Xs);
constexpr auto kIq2SPoints = as_words<8>(grid_points::kIq2S);
constexpr auto kIq3XxsPoints = as_words<4>(grid_points::kIq3Xxs);
constexpr auto kIq3SPoints = as_words<4>(grid_points::kIq3S);

// A byte's bits, each at the bottom of its weight's nibble.
constexpr auto kSpreadSigns = [] {
  std::array<uint32_t, 256> spread = {};
  for (uint32_t byte = 0; byte < spread.size(); ++byte) {
    for (int weight = 0; weight < 8; ++weight)
      spread[byte] |= (byte >> weight & 1) << shift_of_weight(weight);
  }
  return spread;
}();

template <typename T>
T stored_at(const uint8_t* bytes, ptrdiff_t index = 0) {
  T value;
  std::memcpy(&value, bytes + index * sizeof value, sizeof value);
  return value;
}

// From four fields of `bits` signs.
uint32_t sign_word(uint32_t fields, int bits) {
  uint32_t signs = 0;
  for (int word = 0; word < 4; ++word)
    signs |= kSpreadSigns[fields >> word * bits & ((1 << bits) - 1)] << word;
  return signs;
}

// The XXS types have four fields of seven signs, under a sub-scale.
uint32_t signs_under_sub_scale(uint32_t word) { return sign_word(word, 7) | (word & ~kStoredSigns); }

}  // namespace

void Grid::expand(const GridChunk& chunk, int group_size, uint8_t* codes, int8_t* sub_scales) const {
  uint32_t extra = chunk.extra;
  if (signs == GridSigns::kEven) extra |= chunk.signs >> kSpareSignShift << 8 * extra_bytes(group_size);
  const auto field = [&](int first, int bits) { return extra >> first & ((1U << bits) - 1); };

  for (int weight = 0; weight < GridChunk::kSize; ++weight) {
    const int point = weight / width;
    const int word = weight / 8;
    const uint32_t low = chunk.points[point / 4] >> point % 4 * 8 & 0xFF;
    const uint32_t magnitudes = points[low | field(point * high_bits, high_bits) << 8];
    uint32_t sign = chunk.signs >> (shift_of_weight(weight % 8) + word);
    if (!has_sign_word()) sign = field(first_sign_bit() + (signs == GridSigns::kOnePerPoint ? word : 0), 1);
    if (signs == GridSigns::kEven && weight % 8 == 7) sign = std::popcount(chunk.signs & 0x01111111U << word);
    codes[weight] =
        static_cast<uint8_t>((magnitudes >> shift_of_weight(weight % width) & 7) | (sign & 1) << 3);
  }
  for (int group = 0; group < GridChunk::kSize / group_size; ++group) {
    sub_scales[group] =
        static_cast<int8_t>(2 * field(first_sub_scale_bit() + group * sub_scale_bits, sub_scale_bits) + 1);
  }
}

namespace grids {

constexpr Grid kIq1S = {8, 3, GridSigns::kOnePerChunk, 3, kIq1Points};
constexpr Grid kIq1M = {8, 3, GridSigns::kOnePerPoint, 3, kIq1Points};
constexpr Grid kIq2Xxs = {8, 0, GridSigns::kEven, 4, kIq2XxsPoints};
constexpr Grid kIq2Xs = {8, 1, GridSigns::kEven, 4, kIq2XsPoints};
constexpr Grid kIq2S = {8, 2, GridSigns::kAll, 4, kIq2SPoints};
constexpr Grid kIq3Xxs = {4, 0, GridSigns::kEven, 4, kIq3XxsPoints};
constexpr Grid kIq3S = {4, 1, GridSigns::kAll, 4, kIq3SPoints};

// The scale, the low bytes, and for each chunk 12 high bits under a sub-scale under a sign.
uint16_t unpack_iq1_s(const uint8_t* block, GridChunk* chunks) {
  for (int chunk = 0; chunk < kChunksInBlock; ++chunk) {
    const uint32_t rest = stored_at<uint16_t>(block + 34, chunk);
    chunks[chunk] = {{stored_at<uint32_t>(block + 2, chunk)},
                     0,
                     (rest & 0xFFF) | rest >> 15 << 12 | (rest >> 12 & 7) << 13};
  }
  return stored_at<uint16_t>(block);
}

// The low bytes; for each point, three high bits under a sign; and four times four sub-scales under a quarter
// of the scale.
uint16_t unpack_iq1_m(const uint8_t* block, GridChunk* chunks) {
  uint32_t scale = 0;
  for (int chunk = 0; chunk < kChunksInBlock; ++chunk) {
    const uint32_t nibbles = stored_at<uint16_t>(block + 32, chunk);
    const uint32_t scales = stored_at<uint16_t>(block + 48, chunk / 2);
    uint32_t extra = (scales >> chunk % 2 * 6 & 63) << 16;
    for (int point = 0; point < 4; ++point)
      extra |= (nibbles >> 4 * point & 7) << 3 * point | (nibbles >> (4 * point + 3) & 1) << (12 + point);
    chunks[chunk] = {{stored_at<uint32_t>(block, chunk)}, 0, extra};
    scale |= scales >> 12 << chunk / 2 * 4;
  }
  return static_cast<uint16_t>(scale);
}

// The scale, then each chunk's points and signs.
uint16_t unpack_iq2_xxs(const uint8_t* block, GridChunk* chunks) {
  for (ptrdiff_t chunk = 0; chunk < kChunksInBlock; ++chunk) {
    chunks[chunk] = {{stored_at<uint32_t>(block + 2, 2 * chunk)},
                     signs_under_sub_scale(stored_at<uint32_t>(block + 6, 2 * chunk)),
                     0};
  }
  return stored_at<uint16_t>(block);
}

// The scale, each point's nine bits under seven signs, and the sub-scales.
uint16_t unpack_iq2_xs(const uint8_t* block, GridChunk* chunks) {
  for (int chunk = 0; chunk < kChunksInBlock; ++chunk) {
    const uint32_t sub_scales = block[66 + chunk];
    GridChunk& target = chunks[chunk] = {{}, sub_scales >> 4 << kSpareSignShift, (sub_scales & 15) << 4};
    for (int point = 0; point < 4; ++point) {
      const uint32_t bits = stored_at<uint16_t>(block + 2, 4 * chunk + point);
      target.points[0] |= (bits & 0xFF) << 8 * point;
      target.extra |= (bits >> 8 & 1) << point;
      target.signs |= kSpreadSigns[bits >> 9] << point;
    }
  }
  return stored_at<uint16_t>(block);
}

// The scale, the low bytes, the signs, the high bits and the sub-scales.
uint16_t unpack_iq2_s(const uint8_t* block, GridChunk* chunks) {
  for (int chunk = 0; chunk < kChunksInBlock; ++chunk) {
    chunks[chunk] = {{stored_at<uint32_t>(block + 2, chunk)},
                     sign_word(stored_at<uint32_t>(block + 34, chunk), 8),
                     block[66 + chunk] | uint32_t{block[74 + chunk]} << 8};
  }
  return stored_at<uint16_t>(block);
}

// The scale, the points and the signs.
uint16_t unpack_iq3_xxs(const uint8_t* block, GridChunk* chunks) {
  for (ptrdiff_t chunk = 0; chunk < kChunksInBlock; ++chunk) {
    chunks[chunk] = {{stored_at<uint32_t>(block + 2, 2 * chunk), stored_at<uint32_t>(block + 6, 2 * chunk)},
                     signs_under_sub_scale(stored_at<uint32_t>(block + 66, chunk)),
                     0};
  }
  return stored_at<uint16_t>(block);
}

// The scale, the low bytes, the high bits, the signs and the sub-scales.
uint16_t unpack_iq3_s(const uint8_t* block, GridChunk* chunks) {
  for (ptrdiff_t chunk = 0; chunk < kChunksInBlock; ++chunk) {
    chunks[chunk] = {{stored_at<uint32_t>(block + 2, 2 * chunk), stored_at<uint32_t>(block + 6, 2 * chunk)},
                     sign_word(stored_at<uint32_t>(block + 74, chunk), 8),
                     block[66 + chunk] | (block[106 + chunk / 2] >> chunk % 2 * 4 & 15U) << 8};
  }
  return stored_at<uint16_t>(block);
}

}  // namespace grids
}  // namespace doppio
