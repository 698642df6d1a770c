// Each way of stretching rotary position embeddings over a longer context.
#pragma once

#include "models/dimensions.h"
#include "nn/attention.h"

namespace doppio::models {

// With the checkpoint's scaling, for `count` numbers of a head. `divisors` is empty, or has one for each
// pair.
nn::Frequencies scaled_frequencies(const Settings& settings, float base, int64_t count,
                                   const std::vector<float>& divisors);

}  // namespace doppio::models
