// Products of bfloat16 numbers, summed in float32.
#pragma once

#include "kernels/cpu/table.h"

namespace doppio::kernels {

// Rows, columns and depth all go in blocks of this many.
constexpr int64_t kBfloat16Block = 32;

// Part of the depth that is contiguous in a row of `a`, as a tap of a convolution's window is.
struct DepthPiece {
  int64_t a;  // From the row's start.
  int64_t b;  // A row of the weights.
};

// Consecutive rows of the output, whose rows of `a` are among two runs of half a block.
struct RowStrip {
  int64_t starts[2];
  int64_t rows;
  uint8_t places[kBfloat16Block];  // In those runs.
};

// c = epilogue(scales (a b)). `a` can be read up to a whole block of rows. `b` is in panels of one block of
// columns, each [panel_depth/2][columns][2]. Both are padded with zeros from `depth` to whole steps.
struct Bfloat16Gemm {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;  // Of one piece.
  const uint16_t* a = nullptr;
  int64_t a_stride = 0;
  const uint16_t* b = nullptr;
  int64_t panel_depth = 0;
  void* c = nullptr;
  int64_t c_stride = 0;
  Epilogue epilogue = {};
  const float* row_scales = nullptr;
  bool fetches_c = true;  // Needless if it is in the cache.
  bool rounds_c = false;  // Whether it is bfloat16, and not float32.

  int64_t step = kBfloat16Block;       // Even, and no more than that.
  const DepthPiece* pieces = nullptr;  // Null for one piece at the start.
  int64_t piece_count = 1;
  const RowStrip* strips = nullptr;  // Null if the rows are all in order.

  bool has_cached_b = false;  // Then these are fetched, in place of each next panel.
  const Ahead* ahead = nullptr;
  int64_t ahead_count = 0;
};

// Rounds a matrix as max(x scale + shift, low), with a scale and a shift for each column, and pads its rows
// with zeros.
struct RoundedCopy {
  int64_t rows;
  int64_t columns;
  const float* input;
  int64_t input_stride;
  uint16_t* output;
  int64_t output_stride;
  int64_t padded_columns;
  const float* scale = nullptr;
  const float* shift = nullptr;
  float low = -__builtin_inff();
};

// Rows that are rounded already.
struct PaddedCopy {
  int64_t rows;
  int64_t columns;
  const uint16_t* input;
  int64_t input_stride;
  uint16_t* output;
  int64_t output_stride;
  int64_t padded_columns;
};

struct Bfloat16Table {
  const char* name;
  double products_per_cycle;  // Roughly.
  void (*gemm)(const Bfloat16Gemm&);
  void (*round)(const RoundedCopy&);
  void (*copy)(const PaddedCopy&);

  // Makes a panel from an even number of rows of a matrix, which are a block long.
  void (*interleave)(const float* input, int64_t rows, int64_t stride, uint16_t* panel);

  // What rounding leaves out of each number. The output may be the input.
  void (*remainders)(const float* input, float* output, int64_t count);

  // As Table::exponentiate, but to other rows.
  void (*exponentiate)(const ScoreRows&, uint16_t* weights, int64_t stride);
};

namespace baseline {
const Bfloat16Table& bfloat16_table();
}
namespace avx2 {
const Bfloat16Table& bfloat16_table();
}
namespace avx512 {
const Bfloat16Table& bfloat16_table();
}
namespace bf16 {
const Bfloat16Table& bfloat16_table();
}
namespace amx {
const Bfloat16Table& bfloat16_table();
}

}  // namespace doppio::kernels
