// The error is far from smooth in the scale, so several scales are tried. Each is improved by least squares
// for the levels that it gives.
#include "quantize/fitting.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"

namespace doppio::quantize {
namespace {

struct Fit {
  Scaling scaling = {};
  float error = INFINITY;

  void consider(const Fit& other) {
    if (other.error < error) *this = other;
  }
};

// Calls `visit` with the index, the levels and the residuals of each few weights.
template <typename Visit>
void round_each(std::span<const float> weights, const Levels& levels, Scaling scaling, Visit visit) {
  const float inverse = std::abs(scaling.scale) > kTiny ? 1 / scaling.scale : 0;
  for (size_t index = 0; index < weights.size(); index += kLanes) {
    const Floats shifted = load(&weights[index]) - scaling.minimum;
    const Floats level = levels.nearest(shifted * inverse);
    visit(index, level, shifted - level * scaling.scale);
  }
}

Fit with_best_scale(const Weights& weights, const Levels& levels, Scaling scaling) {
  Floats rr{}, rq{}, qq{};
  round_each(weights.values, levels, scaling, [&](size_t index, Floats level, Floats residual) {
    const Floats emphasis = load(weights.emphasis + index);
    rr += emphasis * residual * residual;
    rq += emphasis * residual * level;
    qq += emphasis * level * level;
  });
  const float change = total(qq) > 0 ? total(rq) / total(qq) : 0;
  return {{scaling.scale + change, scaling.minimum}, total(rr) - change * total(rq)};
}

Fit with_best_scale_and_minimum(const Weights& weights, const Levels& levels, Scaling scaling,
                                float largest_minimum) {
  constexpr float kLeastSpread = 1e-5F;  // Below it, the determinant is mostly rounding.
  const Sums sums = measure(weights, levels, scaling);
  const float determinant = sums.count * sums.qq - sums.q * sums.q;
  if (determinant <= kLeastSpread * sums.count * sums.qq) return with_best_scale(weights, levels, scaling);
  const float stretch = (sums.count * sums.rq - sums.q * sums.r) / determinant;
  const float shift = (sums.r - stretch * sums.q) / sums.count;
  if (scaling.minimum + shift > largest_minimum) return with_best_scale(weights, levels, scaling);
  return {{scaling.scale + stretch, scaling.minimum + shift}, sums.rr - stretch * sums.rq - shift * sums.r};
}

// Lloyd's iteration. It is exact for weights that are ternary already.
Scaling fit_ternary(const Weights& weights, const Levels& levels) {
  constexpr int kRounds = 5;
  float sum = 0;
  for (const float weight : weights.values) sum += std::abs(weight);
  Fit best = {{1.5F * sum / static_cast<float>(weights.values.size())}};
  for (int round = 0; round < kRounds; ++round) best.consider(with_best_scale(weights, levels, best.scaling));
  best.consider(with_best_scale(weights, levels, {std::abs(peak_of(weights.values))}));
  return best.scaling;
}

}  // namespace

Levels::Levels(const EncodingInfo& info) : low_(-info.offset), high_((1 << info.bits) - 1 - info.offset) {
  if (info.bits == 2 && !info.has_minimum) high_ = 1;
  // -128 would not survive the kernels that move a weight's sign to its activation.
  if (info.bits == 8) low_ = -high_;
  if (info.levels == nullptr) return;

  const std::span listed(info.levels, size_t{1} << info.bits);
  low_ = std::ranges::min(listed);
  high_ = std::ranges::max(listed);
  for (int half = 2 * low_; half <= 2 * high_; ++half)
    nearest_.push_back(
        std::ranges::min(listed, {}, [&](int level) { return std::abs(4 * level - 2 * half - 1); }));
}

Sums measure(const Weights& weights, const Levels& levels, Scaling scaling) {
  Floats rr{}, rq{}, r{}, qq{}, q{}, count{};
  round_each(weights.values, levels, scaling, [&](size_t index, Floats level, Floats residual) {
    const Floats emphasis = load(weights.emphasis + index);
    rr += emphasis * residual * residual;
    rq += emphasis * residual * level;
    r += emphasis * residual;
    qq += emphasis * level * level;
    q += emphasis * level;
    count += emphasis;
  });
  return {total(rr), total(rq), total(r), total(qq), total(q), total(count)};
}

float squared_error(const Weights& weights, const Levels& levels, Scaling scaling) {
  Floats sum{};
  round_each(weights.values, levels, scaling, [&](size_t index, Floats, Floats residual) {
    sum += load(weights.emphasis + index) * residual * residual;
  });
  return total(sum);
}

void assign_levels(std::span<const float> weights, const Levels& levels, Scaling scaling, int8_t* target) {
  round_each(weights, levels, scaling, [&](size_t index, Floats level, Floats) {
    const Lanes lanes = __builtin_convertvector(level, Lanes);
    for (size_t lane = 0; lane < kLanes; ++lane) target[index + lane] = static_cast<int8_t>(lanes[lane]);
  });
}

// The largest weight goes near the lowest level, which may be further from zero than the highest is. Uneven
// levels differ on the two sides, so it is tried near the highest too.
Scaling fit_around_zero(const Weights& weights, const Levels& levels) {
  if (levels.high() == 1) return fit_ternary(weights, levels);
  const float peak = peak_of(weights.values);
  const float step = levels.are_even() ? 0.2F : 4;
  Fit best;
  for (int steps = -5; steps <= 7; ++steps) {
    const float inward = step * static_cast<float>(steps);
    best.consider(with_best_scale(weights, levels, {peak / (static_cast<float>(levels.low()) + inward)}));
    if (!levels.are_even() && steps % 2 == 0)
      best.consider(with_best_scale(weights, levels, {peak / (static_cast<float>(levels.high()) - inward)}));
  }
  return best.scaling;
}

Scaling fit_with_minimum(const Weights& weights, const Levels& levels, float largest_minimum) {
  constexpr float kOverhangs[] = {-0.4F, -0.1F, 0.15F, 0.4F, 0.7F};  // In steps, past each end of the levels.
  const auto [least, most] = std::ranges::minmax(weights.values);
  const auto high = static_cast<float>(levels.high());
  const float floor = std::min(least, largest_minimum);
  const Scaling spanning = {(most - floor) / high, floor};
  Fit best = {spanning, squared_error(weights, levels, spanning)};
  for (const float below : kOverhangs) {
    for (const float above : kOverhangs) {
      const float scale = (most - floor) / (high + below + above);
      const Scaling start = {scale, std::min(floor + below * scale, largest_minimum)};
      best.consider(with_best_scale_and_minimum(weights, levels, start, largest_minimum));
    }
  }
  best.consider(with_best_scale_and_minimum(weights, levels, best.scaling, largest_minimum));
  return best.scaling;
}

float peak_of(std::span<const float> numbers) {
  return std::ranges::max(numbers, {}, [](float number) { return std::abs(number); });
}

float rounded_to_half(float number) {
  uint16_t half = 0;
  convert_elements(&number, DType::kFloat32, &half, DType::kFloat16, 1);
  convert_elements(&half, DType::kFloat16, &number, DType::kFloat32, 1);
  return number;
}

}  // namespace doppio::quantize
