// The layers that keep a state of a fixed size for each sequence, with GGUF's names for their weights. Each
// takes a layer's normalised input, and gives what is added to it.
#pragma once

#include "nn/step.h"

namespace doppio::nn {

struct Recurrent {
  GatedRecurrence sizes;
  int64_t taps;  // Of its convolution.
  float epsilon;
  std::string gate_activation = "silu";  // A delta net's.
};

Term gated_delta_net(Step& step, const Scope& layer, const Term& x, const Recurrent& recurrent);
Term mamba2(Step& step, const Scope& layer, const Term& x, const Recurrent& recurrent);

// A convolution between two gates.
Term gated_convolution(Step& step, const Scope& module, const Term& x, int64_t taps);

}  // namespace doppio::nn
