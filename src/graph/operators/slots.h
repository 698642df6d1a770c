// The operators whose state for a sequence has a fixed size. Their tokens are packed as
// doppio.PagedAttention's are, and they start with the same inputs:
//
//   x [T,C], state [slots,size], sequences int32[T], starts int32[S+1], slots int32[S,2]
//
// Sequence s continues from the state in slot slots[s][0], or from zeros if that is -1, and leaves its new
// state in slot slots[s][1], which is another. So a step can be repeated, and sequences can share a start.
// One with no tokens writes nothing, and padding's result is zero. A slot's layout is the kernel's own.
#pragma once

#include "graph/attributes.h"

namespace doppio {

struct SlotOperator {
  enum Input : size_t { kX, kState, kSequences, kStarts, kSlots, kFirstOwn };
};

// doppio.ShortConvolution(..., weight [taps,C], bias [C]?) -> [T,C]
//
// Each channel's causal convolution over its sequence, then SiLU if "silu" is set. The last tap is for the
// token itself.
struct ShortConvolution : SlotOperator {
  static constexpr size_t kWeight = kFirstOwn;
  static constexpr size_t kBias = kFirstOwn + 1;
};

// doppio.GatedRecurrence(..., gates [T,heads] or [T,2 heads], rates [heads], step_bias [heads], skip
// [heads]?)
//   -> [T,heads value_depth]
//
// Each head has a matrix S [key_depth,value_depth]. Heads share queries and keys in groups. For each token:
//
//   step = softplus(the head's last gate + step_bias)
//   S = exp(rate step) S
//   S = S + k (beta (v - S^T k))^T     Gated delta net. beta is the sigmoid of the head's first gate, k has
//                                      length 1, and q has length 1 / sqrt(key_depth).
//   S = S + k (step v)^T               Mamba-2
//   result = S^T q + skip v
//
// For the first, x is every group's q, then every k, then every head's v. For Mamba-2 it is v, k, q.
struct GatedRecurrence {
  static constexpr size_t kGates = SlotOperator::kFirstOwn;
  static constexpr size_t kRates = SlotOperator::kFirstOwn + 1;
  static constexpr size_t kStepBias = SlotOperator::kFirstOwn + 2;
  static constexpr size_t kSkip = SlotOperator::kFirstOwn + 3;
  static constexpr float kLeastSquares = 1e-6F;  // Added to those of a query or key before it is scaled.

  bool is_delta = false;
  int64_t heads = 1;
  int64_t groups = 1;
  int64_t key_depth = 0;
  int64_t value_depth = 0;
  bool is_tiled = false;  // Whether a head's group is head % groups, instead of neighbours sharing one.

  int64_t width() const { return 2 * groups * key_depth + heads * value_depth; }
  int64_t gate_count() const { return is_delta ? 2 * heads : heads; }
  int64_t state_size() const { return heads * key_depth * value_depth; }
  int64_t group_of(int64_t head) const { return is_tiled ? head % groups : head / (heads / groups); }

  // Where the first of each is in a token's x.
  int64_t first_value() const { return is_delta ? 2 * groups * key_depth : 0; }
  int64_t first_key() const { return is_delta ? groups * key_depth : heads * value_depth; }
  int64_t first_query() const { return is_delta ? 0 : first_key() + groups * key_depth; }

  // Rejects sizes that do not fit together.
  void check() const;

  static GatedRecurrence read(const Attributes& attributes);
  Attributes write() const;
};

}  // namespace doppio
