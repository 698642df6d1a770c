// The kernels of test-time training. src/graph/operators/ttt.h has the rules, and the layouts.
#pragma once

#include <cstdint>

namespace doppio::kernels {

// One head of TTT-Linear, over some tokens of one sequence.
struct TttLinearHead {
  static constexpr int64_t kLongestPiece = 16;

  int64_t tokens;
  int64_t piece;  // The most of them to take at once.
  int64_t place;  // The first one's, in its mini-batch.
  int64_t batch;
  int64_t depth;
  int64_t width;   // Of all heads.
  const float* x;  // The first token's query.
  const float* hidden;
  const float* rate_weights;
  float rate_bias;
  float rate;
  float epsilon;
  const float* norm;
  const float* steps;
  const float* turns;
  const float* weights;  // W before the first token.
  const float* sums;     // G then; null for zeros.
  float* target;         // W, then G.
  float* output;
  float* scratch;
};

// In floats.
constexpr int64_t ttt_linear_scratch(int64_t depth) {
  return TttLinearHead::kLongestPiece * (2 * (depth + 1) + 3 * depth + TttLinearHead::kLongestPiece);
}

// Some rows of Bit-TTT's matrix, over some tokens of one sequence.
struct BitTttRows {
  int64_t tokens;
  int64_t depth;
  int64_t first;
  int64_t end;
  const float* units;  // f, for each token.
  float rate;
  const float* source;  // The whole matrix; null for zeros.
  float* target;
  float* output;
};

struct TttTable {
  void (*learn_linear)(const TttLinearHead&);
  void (*learn_rows)(const BitTttRows&);
  void (*scale_to_unit)(const float* x, int64_t count, float epsilon, float* target);
};

#if defined(DOPPIO_ISA)
namespace DOPPIO_ISA {
const TttTable& ttt_table();
}
#endif

}  // namespace doppio::kernels
