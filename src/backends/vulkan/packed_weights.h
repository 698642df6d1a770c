// A language model's matrices, as weights.glsl reads them. Every encoding has this one layout, in about its
// stored size.
//
// A matrix is tiles of 16 rows. A tile is blocks, which are the encoding's own or, for floats, 32 weights. A
// block is these fields, each with an item for each run of 32 weights, and the 16 rows' items side by side:
//
//   wide     16 bytes for each 4 bits of a code, the low ones. Quad q of four codes is in the nibbles at bit
//            4 (q % 2) of word q / 2. Codes of 8 bits or more are simply in order.
//   pairs    two more bits, at bit 2 (q % 4) of word q / 4; or a grid's points
//   singles  one more, at bit q; or a grid's signs
//   subs     the sub-scales, then the sub-minimums; or a grid's extra bits; or scales that cover under a run
//   terms    not for each run but for each plane: the scale, then the minimum or the zero point
#pragma once

#include "backends/vulkan/shader.h"
#include "core/encoding.h"

namespace doppio::vulkan {

constexpr int64_t kRunLength = 32;
constexpr int64_t kTileRows = 16;

struct WeightLayout {
  struct Field {
    int bytes = 0;  // Of an item.
    int offset = 0;
  };

  explicit WeightLayout(Encoding encoding);

  int64_t runs_for(int64_t depth) const { return round_up(ceil_div(depth, kRunLength), block_runs); }
  int64_t bytes_for(int64_t rows, int64_t depth) const {
    return ceil_div(rows, kTileRows) * runs_for(depth) / block_runs * block_bytes;
  }

  const EncodingInfo* info;
  int bits;  // Of a code or a number.
  int block_runs;
  Field wide, pairs, singles, subs, terms;
  int block_bytes = 0;
};

// Either one matrix, in parts that each fit a buffer, or a stack of them.
struct PackedWeights {
  struct Part {
    std::shared_ptr<const std::byte> memory;
    int64_t rows;
  };

  // Gives a shader all that weights.glsl needs.
  void pass(Shader& shader) const;

  WeightLayout layout;
  int64_t rows;   // Of one matrix.
  int64_t depth;  // As it is stored.
  int64_t count = 1;
  float factor = 1;  // A power of two, which brings the weights well into float16's range.
  std::vector<Part> parts = {};
  std::shared_ptr<std::byte> table = nullptr;  // Of a stack: each matrix's address.
  std::shared_ptr<std::byte> grid = nullptr;
};

// `stored` is uint8[rows,row_bytes], which the constant `input` holds or is made from. `key` tells apart what
// else it is made from.
std::shared_ptr<const PackedWeights> pack_matrix(const Target& target, const Binding& binding, size_t input,
                                                 Encoding encoding, const Tensor& stored,
                                                 std::string_view key = {});

// The same for several of one shape, the first of which is in `input`.
std::shared_ptr<const PackedWeights> pack_stack(const Target& target, const Binding& binding, size_t input,
                                                Encoding encoding, const Tensors& stored);

}  // namespace doppio::vulkan
