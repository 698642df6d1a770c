// Products of 8-bit matrices, exact in 32 bits. Like table.h's kernels they are compiled once for each
// instruction set, but more sets matter here.
#pragma once

#include <cstddef>
#include <cstdint>

namespace doppio::kernels {

// Weights are bytes, in panels of [depth/4][panel_width][4]: a column's four steps along the depth share a
// word, which is what every dot-product instruction takes. Depth and columns are padded with zeros.
constexpr int64_t kQuadDepth = 4;
constexpr int64_t kOctetDepth = 2 * kQuadDepth;

// Copies rows of the left-hand matrix to the form that multiply() reads.
struct IntegerRows {
  int64_t rows;
  int64_t depth;
  const uint8_t* source;
  int64_t source_stride;
  uint8_t flip;    // Each byte is xor-ed with this, to make it unsigned.
  uint8_t centre;  // The products take each byte less this, which lies in the table's range.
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

// Eight steps of one row that are too large for the small products.
struct Outlier {
  int32_t row;
  int32_t step;
  int16_t values[kOctetDepth];
};

struct Outliers {
  Outlier* list;
  int64_t capacity;
  int64_t count = 0;
};

struct IntegerTable {
  const char* name;
  int64_t panel_width;
  int64_t tile_rows;
  int64_t depth_alignment;
  int64_t row_element_bytes;
  bool reads_whole_tiles;  // Otherwise multiply() needs no room after the last row of `a`.
  int32_t least_centre;
  int32_t most_centre;
  uint8_t weight_flip;         // Each signed weight is stored xor-ed with this.
  int quad_order[kQuadDepth];  // Which byte of a word holds each step along the depth.

  void (*prepare)(const IntegerRows&);
  void (*multiply)(const IntegerGemm&);

  // A faster pair for rows that are mostly near their centre, or null. The first always writes the rows'
  // sums, and returns false if the outliers do not fit, or are unlikely to.
  bool (*prepare_small)(const IntegerRows&, Outliers&) = nullptr;
  void (*multiply_small)(const IntegerGemm&, const int32_t* row_sums, const Outliers&) = nullptr;
};

namespace baseline {
const IntegerTable& integer_table();
}
namespace avx2 {
const IntegerTable& integer_table();
bool prepare_small(const IntegerRows& block, Outliers& outliers);
void multiply_small(const IntegerGemm& product, const int32_t* row_sums, const Outliers& outliers);
}  // namespace avx2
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
