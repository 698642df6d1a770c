#include "generate/score.h"

#include <algorithm>
#include <cmath>

namespace doppio::generate {

Score score_token(std::span<const float> logits, int32_t token, int64_t top_count) {
  Score score = {{token, logits[token]}, {}};
  const float largest = std::ranges::max(logits);
  double total = 0;
  for (int32_t other = 0; other < std::ssize(logits); ++other) {
    const float logit = logits[other];
    total += std::exp(logit - largest);
    if (std::ssize(score.top) == top_count) {
      if (top_count == 0 || !(logit > score.top.back().value)) continue;
      score.top.pop_back();
    }
    score.top.insert(std::ranges::upper_bound(score.top, logit, std::greater(), &Logprob::value),
                     {other, logit});
  }

  const double offset = std::log(total) + largest;
  score.own.value = static_cast<float>(score.own.value - offset);
  for (Logprob& entry : score.top) entry.value = static_cast<float>(entry.value - offset);
  return score;
}

}  // namespace doppio::generate
