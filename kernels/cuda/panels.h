// Reading weights in the CPU's layout, which kernels/cpu/block_table.h describes. A host compiles this too,
// so that it is tested without a GPU.
#pragma once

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
  int group_size;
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
constexpr int kRetileThreads = 512;

struct RetileArguments {
  Panels panels;
  uint32_t* tiles;
  float* row_factors;
  int first_tile;    // This and the next two count in the whole stack of matrices.
  int first_panel;   // The first of `panels`.
  int matrix_tiles;  // One matrix's.
  int matrix_panels;
  int rows;
  int depth_tiles;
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

    const int runs_in_block = panels_.block_size / kRunLength;
    const int64_t slab_bytes = panels_.header_bytes / (panels_.depth / panels_.block_size * panels_.planes);
    for (int plane = 0; plane < panels_.planes; ++plane) {
      const int slab = run / runs_in_block * panels_.planes + plane;
      const Chunk chunk = {headers_ + slab * slab_bytes,
                           codes_ + (int64_t{slab} * runs_in_block + run % runs_in_block) * panels_.width * 4,
                           run % runs_in_block};
      panels_.grid.points != nullptr ? read_points(chunk, weights) : add_codes(chunk, weights);
    }
  }

 private:
  static constexpr int kHalfRun = kRunLength / 2;

  struct Chunk {
    const uint8_t* header;  // Its block's.
    const uint8_t* codes;
    int index;  // In its block.
  };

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

  // Bits [from, from + count) of a step's four codes, each in its byte.
  DOPPIO_HOST_AND_DEVICE uint32_t field_of(const Chunk& chunk, int step, int from, int count) const {
    if (count == 0) return 0;
    const auto word = at<uint32_t>(chunk.codes + (from + step * count / 8) * panels_.stream_stride);
    return (word >> step * count % 8 & ((1U << count) - 1) * 0x01010101U) << from;
  }

  DOPPIO_HOST_AND_DEVICE uint32_t step_of(const Chunk& chunk, int step) const {
    const int bits = panels_.bits;
    const int low = bits == 3 ? 2 : bits == 5 || bits == 6 ? 4 : bits;
    const uint32_t codes = field_of(chunk, step, 0, low) | field_of(chunk, step, low, bits - low);
    return bits == 1 ? codes << 1 : bits == 8 && panels_.has_signed_bytes ? codes ^ 0x80808080U : codes;
  }

  DOPPIO_HOST_AND_DEVICE void add_codes(const Chunk& chunk, Run& weights) const {
    const int groups = panels_.block_size / panels_.group_size;
    const int size = size_of(panels_.number);
    const int numbers = (size == 1 ? groups : 1) + (panels_.has_minimum ? 1 : 0);
    const uint8_t* bytes = chunk.header + int64_t{numbers} * size * panels_.width;
    const int offset = panels_.has_zero_point ? at<uint8_t>(bytes) : panels_.offset;
    DOPPIO_UNROLLED for (int half = 0; half < 2; ++half) {
      const int group = (chunk.index * kRunLength + half * kHalfRun) / panels_.group_size;
      float scale = number_at(chunk.header, size == 1 ? group : 0, panels_.number) * panels_.unit;
      float minimum = panels_.has_minimum ? number_at(chunk.header, numbers - 1, panels_.number) : 0;
      if (panels_.has_sub_scales) scale *= static_cast<float>(at<int8_t>(bytes, group));
      if (panels_.has_sub_scales && panels_.has_minimum)
        minimum *= static_cast<float>(at<int8_t>(bytes, groups + group));
      DOPPIO_UNROLLED for (int step = half * kHalfRun / 4; step < (half + 1) * kHalfRun / 4; ++step) {
        const uint32_t codes = step_of(chunk, step);
        DOPPIO_UNROLLED for (int byte = 0; byte < 4; ++byte) {
          const int code = static_cast<int>(codes >> byte * 8 & 0xFF);
          weights[step * 4 + byte] +=
              scale * (panels_.has_levels ? level_of(code) : static_cast<float>(code - offset)) + minimum;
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
      const int group = panels_.group_size < kRunLength ? index / kHalfRun : 0;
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
