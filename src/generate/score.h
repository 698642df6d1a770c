// Log probabilities, from a row of logits.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace doppio::generate {

constexpr int64_t kMostTopLogprobs = 128;

struct Logprob {
  int32_t token;
  float value;
};

struct Score {
  Logprob own;
  std::vector<Logprob> top;  // The likeliest first, and the lower id among equals.
};

// Its own value is NaN if the logits are not finite.
Score score_token(std::span<const float> logits, int32_t token, int64_t top_count);

}  // namespace doppio::generate
