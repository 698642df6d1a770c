// GGUF's IQ1, IQ2 and IQ3 types. A run of 8 or 4 weights is a point of a fixed grid, which gives their
// magnitudes; their signs are apart. That makes a code of four bits, a sign over a magnitude, but the codes
// are only formed in registers: the back ends keep the points' numbers, and so the files' size.
#pragma once

#include <cstdint>
#include <span>

namespace doppio {

enum class GridSigns {
  kAll,          // One for each weight.
  kEven,         // Of each eight, an even number are negative, so the last is implied.
  kOnePerChunk,  // IQ1's shift each weight by an eighth, up or down.
  kOnePerPoint,
};

// 32 weights, whose codes are four words. Word w has weights 8 w to 8 w + 7: the first four in the low halves
// of its bytes, and the others in the high halves.
struct GridChunk {
  static constexpr int kSize = 32;

  uint32_t points[2];  // The low byte of each point's number.
  uint32_t signs;  // Bit 4 n + w is the sign of nibble n of word w. With kEven, the top four are extra bits.

  // From the lowest bit up: the points' high bits; IQ1's signs; for each group, its sub-scale less one,
  // halved. With kEven, the last four of these are in `signs` and not here.
  uint32_t extra;
};

struct Grid {
  int width;  // Weights in a point.
  int high_bits;
  GridSigns signs;
  int sub_scale_bits;
  std::span<const uint32_t> points;  // Their magnitudes, as the first weights of a word.

  bool has_sign_word() const { return signs == GridSigns::kAll || signs == GridSigns::kEven; }
  int point_words() const { return 8 / width; }

  // Places in the extra bits.
  int first_sign_bit() const { return GridChunk::kSize / width * high_bits; }
  int first_sub_scale_bit() const {
    return first_sign_bit() + (signs == GridSigns::kOnePerPoint   ? 4
                               : signs == GridSigns::kOnePerChunk ? 1
                                                                  : 0);
  }
  int extra_bytes(int group_size) const {
    const int bits = first_sub_scale_bit() + GridChunk::kSize / group_size * sub_scale_bits;
    return (bits - (signs == GridSigns::kEven ? 4 : 0) + 7) / 8;
  }

  // Writes a chunk's 32 codes, and its groups' sub-scales.
  void expand(const GridChunk& chunk, int group_size, uint8_t* codes, int8_t* sub_scales) const;
};

namespace grids {

extern const Grid kIq1S, kIq1M, kIq2Xxs, kIq2Xs, kIq2S, kIq3Xxs, kIq3S;

// Each writes the eight chunks of a GGUF block, and returns its float16 scale.
uint16_t unpack_iq1_s(const uint8_t* block, GridChunk* chunks);
uint16_t unpack_iq1_m(const uint8_t* block, GridChunk* chunks);
uint16_t unpack_iq2_xxs(const uint8_t* block, GridChunk* chunks);
uint16_t unpack_iq2_xs(const uint8_t* block, GridChunk* chunks);
uint16_t unpack_iq2_s(const uint8_t* block, GridChunk* chunks);
uint16_t unpack_iq3_xxs(const uint8_t* block, GridChunk* chunks);
uint16_t unpack_iq3_s(const uint8_t* block, GridChunk* chunks);

}  // namespace grids
}  // namespace doppio
