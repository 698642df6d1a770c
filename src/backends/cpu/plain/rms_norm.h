// The norm that language models' operators have built in.
#pragma once

#include <cmath>
#include <numeric>
#include <vector>

namespace doppio::cpu::plain {

inline void normalize_rms(std::vector<float>& x, const float* weights, float epsilon) {
  const double mean = std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / static_cast<double>(x.size());
  const auto factor = static_cast<float>(1 / std::sqrt(mean + epsilon));
  for (float& number : x) number *= factor * *weights++;
}

}  // namespace doppio::cpu::plain
