// The weights of a mixture, for the tests that keep them on the GPU and those that stream them.
#pragma once

#include "../agreement.h"
#include "graph/operators/experts.h"
#include "random_weights.h"

namespace doppio::agreement {

// The optional inputs that `inputs` lacks are omitted.
inline void add_expert_matrices(Inputs& inputs, const Experts& op, int64_t width, int64_t hidden) {
  inputs.resize(Experts::kFirstMatrix);
  for (size_t role = 0; role < op.encodings.size(); ++role) {
    const bool is_down = role == op.down_role();
    for (int64_t expert = 0; expert < op.routing.count; ++expert)
      inputs.push_back(
          constant(random_weights(op.encodings[role], is_down ? width : hidden, is_down ? hidden : width)));
  }
}

}  // namespace doppio::agreement
