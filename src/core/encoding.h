// How a language model's weights are stored: as floating-point numbers, or in blocks of small integers that
// share a scale. Each row of a matrix is a whole number of blocks.
#pragma once

#include <optional>
#include <vector>

#include "core/grid.h"
#include "core/tensor.h"

namespace doppio {

// The numbers are GGUF's.
enum class Encoding : int {
  kF32 = 0,
  kF16 = 1,
  kQ4_0 = 2,
  kQ4_1 = 3,
  kQ5_0 = 6,
  kQ5_1 = 7,
  kQ8_0 = 8,
  kQ2K = 10,
  kQ3K = 11,
  kQ4K = 12,
  kQ5K = 13,
  kQ6K = 14,
  kIq2Xxs = 16,
  kIq2Xs = 17,
  kIq3Xxs = 18,
  kIq1S = 19,
  kIq4Nl = 20,
  kIq3S = 21,
  kIq2S = 22,
  kIq4Xs = 23,
  kIq1M = 29,
  kBf16 = 30,
  kTq1_0 = 34,
  kTq2_0 = 35,
  kMxfp4 = 39,
  kNvfp4 = 40,
  kQ1_0 = 41,
  kQ2_0 = 42,
  kF8E4m3 = 43,

  // BitNet's. Weight j of 128 is code - 1, with the code in byte j % 32 at bit 6 - 2 (j / 32). The one scale
  // follows the whole matrix, and is no part of a row.
  kI2S = 36,

  // doppio's own: 64 weights are the sum of one to three planes. A plane is a float16 scale, then 16 bytes;
  // its weight j is scale (code - 1), with the code in byte j % 16 at bit 2 (j / 16).
  kTernary1 = 1001,
  kTernary2 = 1002,
  kTernary3 = 1003,

  // From here on they are GroupFormat's, which no file has.
  kFirstGrouped = 2000,
};

// How the quantised matrices of hub folders are held. A block is a scale, a zero point in a byte if there is
// one, and the codes in order, the low half of a byte first. Without a zero point, the middle code is zero.
struct GroupFormat {
  static constexpr int kSizes[] = {128, 64, 32};

  DType codes;  // kUint4, kUint8 or kFloat8E4m3fn.
  int size;
  DType scale_type;  // kFloat16, kBfloat16 or kFloat32.
  bool has_zero_point = false;

  Encoding encoding() const;
};

// Every block encoding is a case of one formula, so kernels need know only this description:
//
//   weight = unit (scale sub_scale[group] level(code) + minimum[block] sub_minimum[group])
//
// summed over the planes. level(code) is `levels[code]`, or the code as an 8-bit float, or else the code less
// `offset` or less its block's zero point.
struct EncodingInfo {
  Encoding encoding;
  const char* name;  // "q4_k".
  int block_size;    // Weights.
  int block_bytes;
  int bits = 0;  // Of a code; 0 for floating-point numbers, whose block is one number. One bit says 0 or 2.
  int group_size = 0;
  int offset = 0;
  bool has_minimum = false;
  int planes = 1;
  const int8_t* levels = nullptr;
  float unit = 1;
  const Grid* grid = nullptr;
  DType float_type = DType::kUndefined;  // If the numbers or the codes are floating-point ones.
  DType scale_type = DType::kFloat16;
  int scale_span = block_size;  // The weights that share a scale.
  bool has_zero_point = false;

  bool is_float() const { return bits == 0; }
  bool has_sub_scales() const { return group_size < scale_span; }
  int sub_scale_count() const { return !is_float() && has_sub_scales() ? block_size / group_size : 0; }
};

const EncodingInfo& info_of(Encoding encoding);

// Absent if no encoding that doppio reads has that number.
std::optional<Encoding> find_encoding(int64_t number);

// Rejects a length that is not a whole number of blocks.
int64_t row_bytes(Encoding encoding, int64_t length);

// The terms of that formula for a run of blocks. Vectors that the encoding has no use for are empty.
struct Unpacked {
  std::vector<uint8_t> codes;     // [block,plane,block_size]
  std::vector<GridChunk> chunks;  // With a grid, in place of the codes and the sub-scales.
  std::vector<uint8_t> scales;    // [span,plane], of the scale type.
  std::vector<uint8_t> minimums;  // [block], likewise.
  std::vector<uint8_t> zero_points;
  std::vector<int8_t> sub_scales;  // [group]
  std::vector<int8_t> sub_minimums;
};

// The kernels would read an 8-bit NaN as a number, so packing refuses one.
void expect_float8_numbers(const void* codes, int64_t count);

// Of scales or minimums.
void widen_terms(const EncodingInfo& info, const std::vector<uint8_t>& terms, std::vector<float>& floats);

// These read `count` weights, a whole number of blocks, at any alignment. unpack() reuses `target`'s memory,
// and is only for block encodings.
void unpack(Encoding encoding, const std::byte* source, int64_t count, Unpacked& target);
void decode(Encoding encoding, const std::byte* source, int64_t count, float* target);

// A tensor as a checkpoint stores it.
struct EncodedTensor {
  Encoding encoding = Encoding::kF32;
  Shape shape = {};     // Its last axis is the row.
  Tensor bytes = {};    // uint8[rows,row_bytes], usually mapped.
  float scale = 1;      // Multiplies every weight.
  Tensor columns = {};  // int32, if they are stored in another order: which one each stored column is.

  void decode_rows(int64_t begin, int64_t end, float* target) const;
  Tensor to_float32() const;

  // With its last two axes swapped. Blocks become float32. The rows are made when they are read.
  EncodedTensor transposed() const;
};

}  // namespace doppio
