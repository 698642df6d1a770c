#include "tasks/probabilities.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace doppio::tasks {

void from_logits(std::span<double> scores, bool are_independent) {
  if (are_independent) {
    for (double& score : scores) score = 1 / (1 + std::exp(-score));
    return;
  }
  const double highest = std::ranges::max(scores);
  for (double& score : scores) score = std::exp(score - highest);
  const double total = std::reduce(scores.begin(), scores.end());
  for (double& score : scores) score /= total;
}

void to_probabilities(std::span<double> scores, bool are_independent) {
  constexpr double kSumTolerance = 1e-2;  // Room for a softmax in 16 bits.
  const bool is_distribution = std::ranges::min(scores) >= 0 &&
                               std::abs(std::reduce(scores.begin(), scores.end()) - 1) < kSumTolerance;
  if (are_independent || !is_distribution) from_logits(scores, are_independent);
}

}  // namespace doppio::tasks
