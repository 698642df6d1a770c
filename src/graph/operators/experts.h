// A mixture of experts: each token passes through a few of many feed-forward networks.
#pragma once

#include <span>

#include "core/encoding.h"
#include "graph/activation.h"

namespace doppio {

// How a token's logits choose its experts. The steps, in order:
//   1. Each expert's score is the softmax or the sigmoid of the logits. Its rank is that plus its bias.
//   2. With groups, only the `used_groups` whose two best ranks have the largest sum stay.
//   3. The `used` experts of the best rank are chosen, the first among equals.
//   4. Their weights are their scores, divided by their sum if it normalises, times `scale`.
struct Routing {
  static constexpr int64_t kMostExperts = 1024;
  static constexpr int64_t kMostUsed = 32;

  int64_t count = 0;
  int64_t used = 0;
  bool is_sigmoid = false;
  bool normalizes = true;
  float scale = 1;
  int64_t groups = 1;
  int64_t used_groups = 1;

  // Rejects sizes that do not fit together.
  void check() const;

  // For one token. `bias` may be null.
  void choose(const float* logits, const float* bias, int32_t* experts, float* weights) const;
};

// doppio.Experts(x [T,K], logits [T,E], bias [E]?, residual [T,K]?, norm [K]?, scales [roles,E]?,
//                biases [E,rows]? for each of three roles, matrix uint8[rows,row_bytes]...) -> [T,K]
//
//   residual + sum over the chosen experts of weight down(hidden)
//   hidden = activation(up(x)), perhaps squared; or, with gates, activation(gate(x)) up(x)
//   role(x) = scale x . matrix^T + bias, where the input has passed through the RMS norm if there is one
//
// With a limit, which is gpt-oss's way, the gate is at most that, and up(x) is clipped to it and has one
// added.
//
// The matrices are every expert's gate, if there are gates, then every up, then every down. A kernel may
// round its activations as doppio.BlockLinear's may.
struct Experts {
  enum Input : size_t {
    kX,
    kLogits,
    kBias,
    kResidual,
    kNorm,
    kScales,
    kFirstBias,
    kFirstMatrix = kFirstBias + 3
  };

  Routing routing;
  std::vector<Encoding> encodings;  // For each of those two or three roles.
  Activation activation = {};
  bool is_squared = false;
  float limit = 0;
  float epsilon = 0;

  size_t down_role() const { return encodings.size() - 1; }
  bool is_gated() const { return encodings.size() == 3; }
  size_t input_of(size_t role, int64_t expert = 0) const {
    return kFirstMatrix + role * routing.count + expert;
  }

  static Experts read(const Attributes& attributes);
  Attributes write() const;
};

// doppio.GroupedLinear(x [M,K], weights uint8[G N,row_bytes], groups [M,S], bias [G,N]?) -> [M,S,N]
//
// It is GroupedMatMul with block weights. It has BlockRows' attributes, and "count" for G.
struct GroupedLinear {
  enum Input : size_t { kX, kWeights, kGroups, kBias };

  int64_t count;
  EncodedTensor stored;  // Every group's rows.

  // From either operator, and its constant weights. Nothing if they are empty, or of no encoding.
  static std::optional<GroupedLinear> of(const Node& node, const Tensor& weights);

  Tensor rows_of(int64_t group) const {
    const int64_t rows = stored.bytes.shape()[0] / count;
    return stored.bytes.rows(group * rows, (group + 1) * rows);
  }
};

}  // namespace doppio
