// Products of bfloat16 numbers, summed in float32.
#pragma once

#include "kernels/cpu/table.h"

namespace doppio::kernels {

// Rows, columns and depth all go in blocks of this many.
constexpr int64_t kBfloat16Block = 32;

// c = epilogue(a b), where the activation is at most a clip. `a` can be read up to a whole block of rows. `b`
// is in panels of one block of columns, each [depth/2][columns][2]. Both are padded with zeros to `depth`,
// which is whole blocks.
struct Bfloat16Gemm {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  const uint16_t* a;
  int64_t a_stride;
  const uint16_t* b;
  float* c;
  int64_t c_stride;
  Epilogue epilogue = {};
};

struct Bfloat16Table {
  const char* name;
  double products_per_cycle;  // Roughly.
  void (*gemm)(const Bfloat16Gemm&);

  // Both round to the nearest, and a tie to even. The second makes one row of a panel from two of a matrix.
  void (*round)(const float* input, uint16_t* output, int64_t count);
  void (*interleave)(const float* even, const float* odd, uint16_t* pairs);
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
