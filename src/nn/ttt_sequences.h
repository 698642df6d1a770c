// The rules of graph/operators/ttt.h for sequences of one length, in operators that have gradients.
#pragma once

#include "graph/operators/ttt.h"
#include "nn/attention.h"

namespace doppio::nn {

// doppio.TttLinear's inputs.
struct TttLinearTerms {
  Heads views;
  Term hidden;
  Term rate_weights;
  Term rate_biases;
  Term initial;
  Term norm;
  Term steps;
  Term turns;
};

// The tokens of all sequences are on the first axis.
Term learn_sequences(const TttLinear& rule, const TttLinearTerms& terms, int64_t length);
Term learn_sequences(const BitTtt& rule, const Term& x, int64_t length);

}  // namespace doppio::nn
