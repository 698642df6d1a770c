// Reading weights in the CPU's layout, which kernels/cpu/block_table.h describes. A host compiles this too,
// so that it is tested without a GPU.
#pragma once

#include <cmath>
#include <cstring>

#include "language_arguments.h"

namespace doppio::cuda {

enum class Number : uint8_t { kFloat32, kFloat16, kBfloat16, kFloat8, kPowerOfTwo };

// As core/grid.h defines it.
struct PanelGrid {
  const uint32_t* points;  // Null if there is no grid.
  uint8_t width;
  uint8_t high_bits;
  uint8_t first_sign_bit;
  uint8_t first_sub_scale_bit;
  uint8_t sub_scale_bits;
  uint8_t extra_bytes;
  bool has_sign_word;
  bool has_even_signs;
  bool has_sign_per_point;
};

// Some panels. Their terms are those of core/encoding.h's formula.
struct Panels {
  const uint8_t* codes;
  const uint8_t* headers;
  int64_t stream_stride;
  int64_t stream_bytes;  // This and the next are one panel's.
  int64_t header_bytes;
  int width;
  int depth;

  int bits;       // Zero if the weights are numbers.
  Number number;  // Theirs, or the scales'.
  int block_size;
  int block_shift;  // With bits, blocks and groups are powers of two.
  int group_shift;
  int block_header_bytes;  // Of one plane, across the panel.
  int planes;
  int offset;
  float unit;
  uint64_t levels[2];  // Sixteen signed bytes.
  bool has_levels;
  bool has_minimum;
  bool has_zero_point;
  bool has_sub_scales;
  bool has_signed_bytes;
  PanelGrid grid;
};

// One block writes a row tile of float16, and the factors of its rows.
constexpr int kRetileThreads = 256;

struct RetileArguments {
  Panels panels;
  const int* used;  // For each matrix of the stack. Null if all are.
  uint32_t* tiles;
  float* row_factors;
  int first_tile;    // This and the next count in the whole stack.
  int first_panel;   // The first of `panels`.
  int matrix_tiles;  // One matrix's.
  int matrix_panels;
  int rows;
  int depth_tiles;
};

struct ExpertSet {
  uint32_t words[kMostExperts / 32];

  DOPPIO_HOST_AND_DEVICE bool has(int expert) const { return (words[expert / 32] >> expert % 32 & 1) != 0; }
  void add(int expert) { words[expert / 32] |= 1U << expert % 32; }
};

// One block notes which experts are chosen, for the GPU and for the host.
struct UsedExpertsArguments {
  const int* experts;
  int* used;
  int* history;
  int choices;
  int count;
};

// So many blocks copy each expert that is used but was not sent.
constexpr int kBlocksPerFetch = 16;

struct FetchArguments {
  Panels host;  // From the first expert on.
  Panels ring;
  const int* used;
  ExpertSet sent;
  int first_expert;
  int matrix_panels;
  int streams;
};

// The runs of one row.
class PanelRow {
 public:
  using Run = float[kRunLength];

  DOPPIO_HOST_AND_DEVICE PanelRow(const Panels& panels, int64_t panel, int lane)
      : panels_(panels),
        codes_(panels.codes + panel * panels.stream_bytes),
        headers_(panels.headers + panel * panels.header_bytes),
        lane_(lane) {}

  // Past the depth, the weights are zero.
  DOPPIO_HOST_AND_DEVICE void read(int run, Run& weights) const {
    for (float& weight : weights) weight = 0;
    if (run * kRunLength >= panels_.depth) return;
    if (panels_.bits == 0) return read_numbers(run, weights);

    for (int plane = 0; plane < panels_.planes; ++plane) {
      const Chunk chunk = chunk_at(run, plane);
      if (panels_.grid.points != nullptr) return read_points(chunk, weights);
      switch (panels_.has_levels ? 0 : panels_.bits) {
        case 1:
          add_codes<1>(chunk, weights);
          break;
        case 2:
          add_codes<2>(chunk, weights);
          break;
        case 3:
          add_codes<3>(chunk, weights);
          break;
        case 4:
          add_codes<4>(chunk, weights);
          break;
        case 5:
          add_codes<5>(chunk, weights);
          break;
        case 6:
          add_codes<6>(chunk, weights);
          break;
        case 8:
          add_codes<8>(chunk, weights);
          break;
        default:
          add_codes<4, true>(chunk, weights);
      }
    }
  }

  // No finite weight of the run is larger. For blocks it reads only the scales, so it may be far too large,
  // which float16's range allows.
  DOPPIO_HOST_AND_DEVICE float bound(int run) const {
    constexpr float kLargestByte = 128;
    const auto magnitude = [](float number) { return fabsf(number) < INFINITY ? fabsf(number) : 0; };
    float bound = 0;
    if (panels_.bits == 0) {
      Run weights = {};
      read_numbers(run, weights);
      DOPPIO_UNROLLED for (const float weight : weights) bound = fmaxf(bound, magnitude(weight));
      return bound;
    }
    const float level = panels_.has_levels ? kLargestByte : static_cast<float>(1 << panels_.bits);
    for (int plane = 0; plane < panels_.planes; ++plane) {
      for (int index = 0; index < number_count(); ++index)
        bound += magnitude(number_at(chunk_at(run, plane).header, index, panels_.number));
    }
    return bound * level * (panels_.has_sub_scales || panels_.grid.points != nullptr ? kLargestByte : 1) *
           (panels_.has_zero_point ? 16 : 1);
  }

 private:
  static constexpr int kHalfRun = kRunLength / 2;
  static constexpr int kRunShift = 5;

  struct Chunk {
    const uint8_t* header;  // Its block's.
    const uint8_t* codes;
    int index;  // In its block.
  };

  DOPPIO_HOST_AND_DEVICE Chunk chunk_at(int run, int plane) const {
    const int shift = panels_.block_shift - kRunShift;
    const int slab = (run >> shift) * panels_.planes + plane;
    const int index = run & ((1 << shift) - 1);
    return {headers_ + int64_t{slab} * panels_.block_header_bytes,
            codes_ + int64_t{(slab << shift) + index} * panels_.width * 4, index};
  }

  DOPPIO_HOST_AND_DEVICE int group_count() const { return panels_.block_size >> panels_.group_shift; }

  // The scales in a header, and then any minimum.
  DOPPIO_HOST_AND_DEVICE int number_count() const {
    return (size_of(panels_.number) == 1 ? group_count() : 1) + (panels_.has_minimum ? 1 : 0);
  }

  DOPPIO_HOST_AND_DEVICE static float from_bits(uint32_t bits) {
    float number = 0;
    memcpy(&number, &bits, sizeof number);
    return number;
  }

  DOPPIO_HOST_AND_DEVICE static int size_of(Number number) {
    return number == Number::kFloat32 ? 4 : number >= Number::kFloat8 ? 1 : 2;
  }

  // This lane's, in row `row` of a panel.
  template <typename T>
  DOPPIO_HOST_AND_DEVICE T at(const uint8_t* rows, int64_t row = 0) const {
    return reinterpret_cast<const T*>(rows)[row * panels_.width + lane_];
  }

  DOPPIO_HOST_AND_DEVICE float number_at(const uint8_t* rows, int64_t row, Number number) const {
    if (number == Number::kFloat32) return from_bits(at<uint32_t>(rows, row));
    const uint32_t bits = size_of(number) == 2 ? at<uint16_t>(rows, row) : at<uint8_t>(rows, row);
    if (number == Number::kBfloat16) return from_bits(bits << 16);
    if (number == Number::kPowerOfTwo) return bits == 0 ? 0x1p-127F : from_bits(bits << 23);
    if (number == Number::kFloat8) return from_bits((bits & 0x80) << 24 | (bits & 0x7F) << 20) * 0x1p120F;
    const uint32_t top = (bits & 0x7C00) == 0x7C00 ? 0x70000000 : 0;  // An infinity or a NaN stays one.
    return from_bits((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13 | top) * 0x1p112F;
  }

  DOPPIO_HOST_AND_DEVICE float level_of(uint32_t code) const {
    return static_cast<int8_t>((code < 8 ? panels_.levels[0] : panels_.levels[1]) >> code % 8 * 8);
  }

  // 8-bit floats are in blocks, each after a row of scales.
  DOPPIO_HOST_AND_DEVICE void read_numbers(int run, Run& weights) const {
    int first = run * kRunLength;
    const int count = panels_.depth - first;
    const uint8_t* rows = headers_;
    float scale = 1;
    if (panels_.number == Number::kFloat8) {
      rows += int64_t{first / panels_.block_size} * (panels_.block_size + 4) * panels_.width;
      scale = number_at(rows, 0, Number::kFloat32);
      first = first % panels_.block_size + 4;
    }
    DOPPIO_UNROLLED for (int index = 0; index < kRunLength; ++index) {
      if (index < count) weights[index] = scale * number_at(rows, first + index, panels_.number);
    }
  }

  // A step's four codes, each in its byte.
  template <int kBits>
  DOPPIO_HOST_AND_DEVICE uint32_t step_of(const uint32_t (&words)[kBits], int step) const {
    constexpr int kLow = kBits == 3 ? 2 : kBits == 5 || kBits == 6 ? 4 : kBits;
    const auto field = [&](int from, int count) {
      return (words[from + step * count / 8] >> step * count % 8 & ((1U << count) - 1) * 0x01010101U) << from;
    };
    const uint32_t codes = field(0, kLow) | (kBits > kLow ? field(kLow % kBits, kBits - kLow) : 0);
    return kBits == 1 ? codes << 1 : kBits == 8 && panels_.has_signed_bytes ? codes ^ 0x80808080U : codes;
  }

  template <int kBits, bool kHasLevels = false>
  DOPPIO_HOST_AND_DEVICE void add_codes(const Chunk& chunk, Run& weights) const {
    uint32_t words[kBits];
    DOPPIO_UNROLLED for (int stream = 0; stream < kBits; ++stream) words[stream] =
        at<uint32_t>(chunk.codes + stream * panels_.stream_stride);
    const int groups = group_count();
    const int size = size_of(panels_.number);
    const int numbers = number_count();
    const uint8_t* bytes = chunk.header + int64_t{numbers} * size * panels_.width;
    const int offset = panels_.has_zero_point ? at<uint8_t>(bytes) : panels_.offset;
    DOPPIO_UNROLLED for (int half = 0; half < 2; ++half) {
      const int group = (chunk.index * kRunLength + half * kHalfRun) >> panels_.group_shift;
      float scale = number_at(chunk.header, size == 1 ? group : 0, panels_.number) * panels_.unit;
      float minimum = panels_.has_minimum ? number_at(chunk.header, numbers - 1, panels_.number) : 0;
      if (panels_.has_sub_scales) scale *= static_cast<float>(at<int8_t>(bytes, group));
      if (panels_.has_sub_scales && panels_.has_minimum)
        minimum *= static_cast<float>(at<int8_t>(bytes, groups + group));
      DOPPIO_UNROLLED for (int step = half * kHalfRun / 4; step < (half + 1) * kHalfRun / 4; ++step) {
        const uint32_t codes = step_of(words, step);
        DOPPIO_UNROLLED for (int byte = 0; byte < 4; ++byte) {
          const int code = static_cast<int>(codes >> byte * 8 & 0xFF);
          weights[step * 4 + byte] +=
              scale * (kHasLevels ? level_of(code) : static_cast<float>(code - offset)) + minimum;
        }
      }
    }
  }

  DOPPIO_HOST_AND_DEVICE void read_points(const Chunk& chunk, Run& weights) const {
    constexpr int kSpareSignShift = 28;
    const PanelGrid& grid = panels_.grid;
    const auto word_of = [&](int stream) {
      return at<uint32_t>(chunk.codes + stream * panels_.stream_stride);
    };
    const uint32_t signs = grid.has_sign_word ? word_of(8 / grid.width) : 0;
    uint32_t extra = grid.has_even_signs ? signs >> kSpareSignShift << 8 * grid.extra_bytes : 0;
    for (int byte = 0; byte < grid.extra_bytes; ++byte)
      extra |= uint32_t{at<uint8_t>(chunk.header, 2 + chunk.index * grid.extra_bytes + byte)} << 8 * byte;
    const auto field = [&](int first, int count) { return extra >> first & ((1U << count) - 1); };
    const float scale = number_at(chunk.header, 0, panels_.number) * panels_.unit;

    DOPPIO_UNROLLED for (int index = 0; index < kRunLength; ++index) {
      const auto shift_of = [](int weight) { return weight % 4 * 8 + weight / 4 * 4; };
      const int point = grid.width == 8 ? index / 8 : index / 4;
      const int word = index / 8;
      const uint32_t number =
          (word_of(point / 4) >> point % 4 * 8 & 0xFF) | field(point * grid.high_bits, grid.high_bits) << 8;
      uint32_t sign = signs >> (shift_of(index % 8) + word);
      if (!grid.has_sign_word) sign = field(grid.first_sign_bit + (grid.has_sign_per_point ? word : 0), 1);
      // The product's seventh nibble is the sum of the first seven.
      if (grid.has_even_signs && index % 8 == 7) sign = (signs >> word & 0x01111111U) * 0x01111111U >> 24;
      const uint32_t code = (grid.points[number] >> shift_of(index & (grid.width - 1)) & 7) | (sign & 1) << 3;
      const int group = panels_.group_shift < kRunShift ? index / kHalfRun : 0;
      const uint32_t sub_scale =
          2 * field(grid.first_sub_scale_bit + group * grid.sub_scale_bits, grid.sub_scale_bits) + 1;
      weights[index] = scale * static_cast<float>(sub_scale) * level_of(code);
    }
  }

  const Panels& panels_;
  const uint8_t* codes_;
  const uint8_t* headers_;
  int lane_;
};

}  // namespace doppio::cuda
