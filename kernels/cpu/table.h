// The CPU kernels: arithmetic on pointers, sizes and a range of work. They are compiled once for each
// instruction set, and reached through that set's table. Sizes and strides count elements.
#pragma once

#include <cstddef>
#include <cstdint>

namespace doppio::kernels {

struct Activation {
  // As the graph's Activation::Kind.
  enum Kind { kNone, kClip, kLeakyRelu, kHardSigmoid, kHardSwish, kSigmoid, kSwish, kTanh, kGelu, kGeluTanh };

  Kind kind = kNone;
  float alpha = 0;
  float beta = 0;
};

// What follows a product: activation(product + bias + addend).
struct Epilogue {
  const float* bias = nullptr;    // One for each column, or null.
  const float* addend = nullptr;  // Laid out as the output, which it may be; or null.
  Activation activation = {};
};

// Rows that are in pieces, as a convolution's windows are. Piece p of row r starts at starts[p rows + r].
struct RowPieces {
  const float* const* starts = nullptr;
  int64_t first_length = 0;
  int64_t length = 0;            // Of the others, but the last may be shorter.
  const float* zeros = nullptr;  // A piece that starts here is padding.
};

// Memory that the caller wants next. It is only fetched, so it may lie past the end of anything.
struct Ahead {
  uintptr_t start = 0;
  int64_t bytes = 0;
};

// c = epilogue(a b). `b` is packed in panels, each row-major and padded with zeros; `a` is read where it
// lies.
struct Gemm {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  const float* a;
  int64_t a_stride;
  const float* b;
  int64_t panel_width;  // Whole vectors, and at most Table::panel_width.
  int64_t panel_stride;
  float* c;
  int64_t c_stride;
  Epilogue epilogue = {};
  const float* next_b = nullptr;  // The panel that the caller wants next, to be fetched meanwhile.
  RowPieces pieces = {};          // In place of `a`.
  Ahead ahead[2] = {};  // If `b` is in the cache, these are fetched instead. The first is not empty then.
};

// A matrix with any strides, which may be unaligned.
struct Matrix {
  const std::byte* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
};

// One element of a window: where it lies from the window's origin, and its row of the weights.
struct Tap {
  int64_t input;
  int64_t weight;
};

// Neighbouring channels-last pixels whose windows have the same taps inside the input.
struct WindowRun {
  int64_t pixels;
  int64_t channels;
  const void* input;
  int64_t origin;  // Of the first window. It may lie in the padding; origin + a tap's input does not.
  int64_t step;    // Between windows.
  const Tap* taps;
  int64_t tap_count;
  void* output;
  int64_t output_offset;  // Of the first pixel.
};

// Where one vector of a convolution's outputs starts among the channels, and its group among the input's.
struct ChannelVector {
  int64_t output;
  int64_t input;
};

// Pixels in one row of a convolution's output, whose windows may reach into the padding on both sides, but
// not wholly. A position is an input pixel, counted in taps from the first window's start.
struct SlidingRow {
  // Where a vector's lanes get their inputs.
  enum Reading {
    kOwnChannel,  // Depthwise.
    kOneGroup,    // They all read one channel at a time.
    kManyGroups,  // Groups with as many outputs as inputs fill the vector.
  };
  static constexpr int64_t kLeastPixels = 7;

  Reading reading;
  int64_t taps;    // Along the row: 3 or, if it is depthwise, 5 or 7.
  int64_t stride;  // 1 or 2.
  int64_t group_inputs;
  int64_t pixels;
  int64_t first_position;  // Those from here to the next lie in the input.
  int64_t end_position;
  const float* input;
  int64_t origin;  // Of position 0.
  int64_t input_step;
  const Tap* lines;  // The first tap of each of the window's rows that lies in the input.
  int64_t line_count;
  const ChannelVector* vectors;
  int64_t vector_count;
  const float* weights;  // [vectors,lines,group_inputs,taps,lanes]
  int64_t vector_weights;
  float* output;
  int64_t output_step;
  Epilogue
      epilogue;  // The addend is not the output. An activation that is no clipping is left to the caller.
};

// Winograd's F(4x4, 3x3) turns a 6x6 tile into 36 values, which are kept in planes `plane_stride` apart.
constexpr int kWinogradInput = 6;
constexpr int kWinogradOutput = 4;
constexpr int kWinogradPlanes = kWinogradInput * kWinogradInput;

struct WinogradTile {
  int64_t channels;
  const float* planes;
  int64_t plane_stride;
  float* output;
  int64_t row_stride;
  int rows;  // Fewer than 4 at the edges.
  int columns;
  Epilogue epilogue;
};

// softmax(scale x), in place or not.
struct SoftmaxRow {
  int64_t length;
  const float* input;
  float* output;
  float scale = 1;
};

// softmax(scale x + mask) of rows in place, less its division: each row is to be multiplied by its factor.
struct ScoreRows {
  int64_t rows;
  int64_t length;
  float* scores;
  int64_t stride;
  float scale;
  const float* mask;  // Or null.
  int64_t mask_stride;
  bool zero_nan;  // A row that would be NaN becomes zeros.
  float* factors;
};

// The weighted sum of some lines of a matrix, which are `length` long.
struct LineBlend {
  int64_t length;
  int64_t taps;
  const float* source;
  const int64_t* indices;
  const float* weights;
  float* output;
};

// A few rows times a matrix [count,depth] that is read once, as it lies: a head's keys, or its values.
struct FewRows {
  static constexpr int64_t kMost = 8;

  int64_t rows;
  int64_t count;
  int64_t depth;
  const float* left;
  int64_t left_stride;
  const float* matrix;
  int64_t matrix_stride;
  float* output;
  int64_t output_stride;
};

// One row times signed bytes, in panels of [depth/2][panel_width][2] whose depth is padded with a zero. The
// row is rounded to 16 bits, which doubles the products that an instruction does.
struct RowByBytes {
  int64_t depth;
  int64_t columns;  // Whole panels.
  const float* row;
  const int8_t* codes;
  const float* scales;  // One for each column.
  float* output;
};

// (x - mean) / sqrt(variance + epsilon) scale + bias; uncentred, the mean counts as zero.
struct NormRow {
  int64_t length;
  const float* input;
  float* output;
  const float* scale;
  const float* bias;  // Or null.
  float epsilon;
  bool is_centered;
  int64_t rows = 1;  // One after the other.
};

// Copies a matrix as max(x scale + shift, low), with a scale and a shift for each column.
struct ScaledCopy {
  int64_t rows;
  int64_t columns;
  const float* input;
  int64_t input_stride;
  float* output;
  int64_t output_stride;
  const float* scale;  // Or null.
  const float* shift;  // Likewise.
  float low;
};

// At most a panel's width of one sequence's hidden units, in one step.
struct RecurrentRow {
  int64_t units;
  int64_t gate_stride;    // In the projected input and the biases.
  const float* recurred;  // The state's product, with a panel's width for each gate.
  const float* projected;
  const float* input_bias;  // Both or neither may be null.
  const float* state_bias;
  const float* previous;
  float* cell;
  float* hidden;
};

enum class Binary { kAdd, kSub, kMul, kDiv };
enum class Unary { kSqrt, kExp, kLog, kSin, kCos, kErf };

// An operand of a row: its elements in order, or one that repeats.
struct RowInput {
  const float* data;
  bool repeats;
};

// A byte stands for scale ((byte ^ flip) - zero). Signed bytes have a flip of 0x80, and 128 added to their
// zero. So do 16-bit numbers, with that flip and that offset in their high byte.
struct Quantization {
  float scale;
  int32_t zero;
  uint8_t flip;
};

struct Range {
  float low;
  float high;
};

// The raw sums of an integer product. Each stands for
//   (sum + offset - row_sum weight_zero) scale + bias
// Rows of the sums, and the lists for the columns, can be read in whole vectors.
struct IntegerSums {
  int64_t rows;
  int64_t columns;
  const int32_t* sums;
  int64_t stride;
  const int32_t* row_sums;  // Null if every weight_zero is zero.
  const int32_t* weight_zeros;
  const int32_t* offsets;
  const float* scales;
  const float* biases;
  int64_t output_stride;
};

struct QuantizedDepthwise {
  const float* weights;  // [taps,channels], dequantised.
  Epilogue epilogue;     // At most a bias and a clip.
  Quantization input;
  Quantization output;
  bool writes_bytes;  // Otherwise floats.
};

struct Table {
  const char* name;
  int64_t panel_width;
  int64_t tile_rows;
  int64_t lanes;

  void (*gemm)(const Gemm&);
  // The same result, sooner if enough of `a` is zero. Both are null without AVX2.
  void (*sparse_gemm)(const Gemm&, float* scratch);
  // Its scratch memory for products up to this size, or 0 if they are too small to gain.
  int64_t (*sparse_gemm_floats)(int64_t rows, int64_t columns, int64_t depth);
  // Packs at most `width` columns.
  void (*pack_panel)(const Matrix& source, float* panel, int64_t width);
  void (*scaled_copy)(const ScaledCopy&);
  void (*transpose)(const Matrix& source, float* target, int64_t target_stride);

  // The weights are [taps,channels]. The epilogue has no addend.
  void (*depthwise)(const WindowRun&, const float* weights, const Epilogue&);
  void (*slide)(const SlidingRow&);
  void (*max_pool)(const WindowRun&);
  void (*max_pool_bytes)(const WindowRun&, uint8_t flip);  // As Quantization has it.
  void (*sum_pool)(const WindowRun&, float scale);

  // Null without USE_NNPACK. The first transforms 9 panel rows, one for each tap; the second takes a pointer
  // to each pixel of a tile; the third returns whether all of its sums were finite.
  void (*winograd_weights)(const float* taps, int64_t width, float* planes, int64_t plane_stride);
  void (*winograd_input)(const float* const* pixels, int64_t channels, float* planes, int64_t plane_stride);
  bool (*winograd_output)(const WinogradTile&);

  // The output of a row may be an input.
  void (*activate)(const Activation&, const float* input, float* output, int64_t count);
  void (*unary)(Unary, const float* input, float* output, int64_t count);
  void (*binary)(Binary, RowInput left, RowInput right, float* output, int64_t count);
  void (*blend_lines)(const LineBlend&);
  void (*softmax)(const SoftmaxRow&);
  void (*exponentiate)(const ScoreRows&);
  void (*normalize)(const NormRow&);
  float (*sum)(const float* input, int64_t count);
  void (*sum_rows)(const float* input, int64_t rows, int64_t stride, float* output, int64_t columns);
  // The same with the largest in place of the sum. NaN wins.
  float (*largest)(const float* input, int64_t count);
  void (*largest_of_rows)(const float* input, int64_t rows, int64_t stride, float* output, int64_t columns);

  void (*dot_rows)(const FewRows&);  // left [rows,depth] x matrix^T
  void (*mix_rows)(const FewRows&);  // left [rows,count] x matrix
  void (*multiply_by_bytes)(const RowByBytes&);

  // With the usual activations. The GRU resets after its product.
  void (*lstm_step)(const RecurrentRow&);
  void (*gru_step)(const RecurrentRow&);

  void (*quantize)(const Quantization&, const float* input, uint8_t* output, int64_t count);
  void (*dequantize)(const Quantization&, const uint8_t* input, float* output, int64_t count);
  void (*quantize_16)(const Quantization&, const float* input, uint16_t* output, int64_t count);
  void (*dequantize_16)(const Quantization&, const uint16_t* input, float* output, int64_t count);
  // The types are the operands', then the result's.
  void (*add_quantized)(const Quantization (&)[3], const uint8_t* left, const uint8_t* right, uint8_t* output,
                        int64_t count);
  Range (*range_around_zero)(const float* input, int64_t count);
  // The epilogue's bias is unused. For bytes, the sums' scales and biases are already divided by the
  // output's.
  void (*sums_to_floats)(const IntegerSums&, const Epilogue&, float* output);
  void (*sums_to_bytes)(const IntegerSums&, const Activation& clipping, const Quantization&, uint8_t* output);
  void (*quantized_depthwise)(const WindowRun&, const QuantizedDepthwise&);

  // Null where the CPU has no such instruction. The float16 side may be unaligned.
  void (*from_float16)(const std::byte* input, float* output, int64_t count);
  void (*to_float16)(const float* input, std::byte* output, int64_t count);
};

namespace baseline {
const Table& table();
}
namespace avx2 {
const Table& table();
}
namespace avx512 {
const Table& table();
}

}  // namespace doppio::kernels
