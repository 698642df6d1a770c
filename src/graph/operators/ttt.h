// Test-time training: slot operators whose state is the weights of a small model, which takes a gradient step
// on each token. src/nn/ttt_sequences.cc has the same rules for whole sequences, with gradients.
#pragma once

#include "graph/operators/slots.h"

namespace doppio {

// doppio.TttLinear(..., positions int32[T], hidden [T,C], rate_weights [heads,C], rate_biases [heads],
//                  initial [heads,depth+1,depth], norm [heads,2,depth], steps [batch], turns [batch,depth])
//   -> [T,C]
//
// x is every head's q, then every k, then every v, so C is heads times depth. A head's weights W start as
// `initial`, whose last row is a bias: in a product with W, q and k end in a 1. LN is a layer norm with the
// gain and the shift in `norm`. A sequence is cut into mini-batches, and the token at place i of one does:
//
//   q, k = their neighbours turned in pairs, by the cosines and sines that alternate in turns[i]
//   G = G + rate sigmoid(hidden . rate_weights + rate_bias) d/dW |LN(k W) - (v - k)|^2 / 2
//   result = q + LN(q (W - steps[i] G))
//
// G is zero before a mini-batch's first token. After its last, W becomes W - steps[i] G. So W is constant in
// a mini-batch, and kernels take a piece of one at once, as products of matrices. A slot is [head,{W,G}].
struct TttLinear {
  enum Input : size_t {
    kPositions = SlotOperator::kFirstOwn,
    kHidden,
    kRateWeights,
    kRateBiases,
    kInitial,
    kNorm,
    kSteps,
    kTurns,
    kInputCount
  };

  static constexpr int64_t kDeepest = 128;
  static constexpr int64_t kLargestBatch = 1024;
  static constexpr float kEpsilon = 1e-6F;

  int64_t heads = 1;
  int64_t depth = 0;
  int64_t batch = 1;  // The tokens in a mini-batch.
  float rate = 0;

  int64_t width() const { return heads * depth; }
  int64_t matrix_size() const { return (depth + 1) * depth; }
  int64_t state_size() const { return 2 * heads * matrix_size(); }

  void check() const;

  static TttLinear read(const Attributes& attributes);
  Attributes write() const;
};

// doppio.BitTtt(...) -> [T,depth]
//
// A sequence has one matrix W [depth,depth], which starts as zeros. For each token:
//
//   f = x / (|x| + epsilon)
//   result = W f
//   W = W - rate (W f - f) f^T
struct BitTtt {
  static constexpr int64_t kDeepest = 1024;
  static constexpr float kEpsilon = 1e-6F;

  int64_t depth = 0;
  float rate = 0;

  int64_t state_size() const { return depth * depth; }

  void check() const;

  static BitTtt read(const Attributes& attributes);
  Attributes write() const;
};

}  // namespace doppio
