// A mixture of experts, with GGUF's names for its matrices.
#pragma once

#include "graph/operators/experts.h"
#include "nn/scope.h"

namespace doppio::nn {

struct Mixture {
  Routing routing;
  int64_t hidden_width;
  Activation activation;
  bool is_squared = false;
  float limit = 0;  // As doppio.Experts has it.
};

// The chosen experts' results for `x`, plus `addend`, which may be null. The router reads `routed`. The
// experts are gated if `layer` has gates for them.
Term experts(const Scope& layer, const Mixture& mixture, const Term& x, const Term& routed, Value* addend);

}  // namespace doppio::nn
