// Products of 8-bit matrices, exact in 32 bits. Like table.h's kernels they are compiled once for each
// instruction set, but more sets matter here.
#pragma once

#include <cstddef>
#include <cstdint>

namespace doppio::kernels {

// Weights are signed, in panels of [depth/4][panel_width][4]: a column's four steps along the depth share a
// word, which is what every dot-product instruction takes. Depth and columns are padded with zeros.
constexpr int64_t kQuadDepth = 4;

// Copies rows of the left-hand matrix to the form that multiply() reads.
struct IntegerRows {
  int64_t rows;
  int64_t depth;
  const uint8_t* source;
  int64_t source_stride;
  uint8_t flip;  // Each byte is xor-ed with this, to give it the signedness that the table wants.
  std::byte* target;
  int64_t target_stride;  // In bytes.
  int32_t* sums;          // Receives each row's sum, unless it is null.
};

// c = a b, in whole panels and, for rows, whole tiles: all three have room for that.
struct IntegerGemm {
  int64_t rows;
  int64_t columns;
  int64_t depth;  // Padded.
  const std::byte* a;
  int64_t a_stride;  // In bytes.
  const int8_t* b;
  int32_t* c;
  int64_t c_stride;
};

struct IntegerTable {
  const char* name;
  int64_t panel_width;
  int64_t tile_rows;
  int64_t depth_alignment;
  int64_t row_element_bytes;
  bool has_signed_rows;
  int quad_order[kQuadDepth];  // Which byte of a word holds each step along the depth.

  void (*prepare)(const IntegerRows&);
  void (*multiply)(const IntegerGemm&);
};

namespace baseline {
const IntegerTable& integer_table();
}
namespace avx2 {
const IntegerTable& integer_table();
}
// Exact only if each two neighbouring weights, counting the positive or the negative ones, sum to at most
// 128.
namespace avx2_bytes {
const IntegerTable& integer_table();
}
namespace avx512 {
const IntegerTable& integer_table();
}
namespace vnni {
const IntegerTable& integer_table();
}
namespace amx {
const IntegerTable& integer_table();
}
namespace dotprod {
const IntegerTable& integer_table();
}

}  // namespace doppio::kernels
