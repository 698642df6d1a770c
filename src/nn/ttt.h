// Layers that learn as they read, by the rules of graph/operators/ttt.h. Each takes a layer's normalised
// input, and gives what is added to it.
#pragma once

#include "nn/step.h"

namespace doppio::nn {

struct TttLinearStyle {
  int64_t heads;
  int64_t batch;
  float rate;  // It is divided by a head's depth.
  float rotary_base;
  bool is_gated = false;
  int64_t taps = 0;  // Unless it is zero, queries and keys are convolutions of one projection.
};

Term ttt_linear(Step& step, const Scope& layer, const Term& x, const TttLinearStyle& style);
Term bit_ttt(Step& step, const Scope& layer, const Term& x, const BitTtt& rule);

}  // namespace doppio::nn
