// The frequencies of rotary position embeddings, with each way of stretching them over a longer context.
#pragma once

#include "llm/dimensions.h"

namespace doppio::llm {

struct Frequencies {
  std::vector<float> radians;  // Per position, for each pair.
  float amplitude = 1;
};

// base^(-2i / count) for pair i.
Frequencies plain_frequencies(float base, int64_t count);

// With the checkpoint's scaling, for `count` numbers of a head. `divisors` is empty, or has one for each
// pair.
Frequencies scaled_frequencies(const Settings& settings, float base, int64_t count,
                               const std::vector<float>& divisors);

}  // namespace doppio::llm
