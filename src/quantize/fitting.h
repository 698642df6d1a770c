// Choosing the scale of a group of weights for the least squared error, where some weights count for more.
#pragma once

#include <cstring>
#include <span>

#include "core/encoding.h"

namespace doppio::quantize {

using Lanes = int32_t __attribute__((vector_size(16)));
using Floats = float __attribute__((vector_size(16)));

constexpr size_t kLanes = 4;
constexpr size_t kLargestBlock = 256;
constexpr float kTiny = 1e-20F;  // A smaller scale is zero in float16, and has no safe inverse.

inline Floats load(const float* source) {
  Floats lanes;
  std::memcpy(&lanes, source, sizeof lanes);
  return lanes;
}

inline float total(Floats lanes) { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }

// A whole number of lanes.
struct Weights {
  std::span<const float> values;
  const float* emphasis;  // What each one's squared error is multiplied by. It is positive.

  Weights part(size_t index, size_t size) const {
    return {values.subspan(index * size, size), emphasis + index * size};
  }
};

// The integers that a code can stand for.
class Levels {
 public:
  // Evenly spaced.
  Levels(int low, int high) : low_(low), high_(high) {}
  explicit Levels(const EncodingInfo& info);

  int low() const { return low_; }
  int high() const { return high_; }
  bool are_even() const { return nearest_.empty(); }

  Floats nearest(Floats positions) const {
    const Floats span = Floats{} + static_cast<float>(high_ - low_);
    Floats above = positions - static_cast<float>(low_);
    above = above > Floats{} ? above : Floats{};
    above = above < span ? above : span;
    if (are_even())
      return __builtin_convertvector(__builtin_convertvector(above + 0.5F, Lanes) + low_, Floats);
    const Lanes halves = __builtin_convertvector(above * 2, Lanes);
    return Floats{nearest_[halves[0]], nearest_[halves[1]], nearest_[halves[2]], nearest_[halves[3]]};
  }

 private:
  int low_;
  int high_;
  std::vector<float> nearest_;  // To each half of a unit, from `low` up.
};

// A weight is scale level + minimum.
struct Scaling {
  float scale = 0;
  float minimum = 0;
};

// With r for each weight's residual and q for its level, each term times its emphasis. Sums of the weights
// themselves would cancel.
struct Sums {
  float rr, rq, r, qq, q, count;
};

Sums measure(const Weights& weights, const Levels& levels, Scaling scaling);
float squared_error(const Weights& weights, const Levels& levels, Scaling scaling);

// Writes each weight's level.
void assign_levels(std::span<const float> weights, const Levels& levels, Scaling scaling, int8_t* target);

Scaling fit_around_zero(const Weights& weights, const Levels& levels);
Scaling fit_with_minimum(const Weights& weights, const Levels& levels, float largest_minimum);

// The one of the largest magnitude.
float peak_of(std::span<const float> numbers);

// As a float16 holds it.
float rounded_to_half(float number);

}  // namespace doppio::quantize
