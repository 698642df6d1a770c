#include "kernels/cpu/polynomials.h"
#include "kernels/cpu/training_table.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

HWY_INLINE Vector between(Vector x, float low, float high, Vector inside) {
  return hn::IfThenElseZero(hn::And(hn::Gt(x, splat(low)), hn::Lt(x, splat(high))), inside);
}

// The slope of x sigmoid(u), given x du/dx.
HWY_INLINE Vector gated_slope(Vector u, Vector scaled) {
  const Vector gate = sigmoid(u);
  return hn::MulAdd(hn::Mul(scaled, gate), hn::Sub(splat(1), gate), gate);
}

HWY_INLINE Vector gelu_slope(Vector x) {
  constexpr float kDensity = 0.39894228F;
  const Vector bell = exp2_nonpositive(hn::Mul(hn::Mul(x, x), splat(-0.5F * kLog2E)));
  return hn::MulAdd(hn::Mul(x, splat(kDensity)), bell, normal_distribution(x));
}

HWY_INLINE Vector gelu_tanh_slope(Vector x) {
  const Vector square = hn::Mul(x, x);
  return gated_slope(hn::Mul(x, polynomial(square, kGeluScale * kGeluCubic, kGeluScale)),
                     hn::Mul(x, polynomial(square, 3 * kGeluScale * kGeluCubic, kGeluScale)));
}

HWY_INLINE Vector slope(const Activation& function, Vector x) {
  const Vector one = splat(1);
  const Vector alpha = splat(function.alpha);
  switch (function.kind) {
    case Activation::kLeakyRelu:
      return hn::IfThenElse(hn::Gt(x, splat(0)), one, alpha);
    case Activation::kHardSigmoid:
      return between(x, 0, 1, alpha);
    case Activation::kHardSwish:
      return hn::IfThenElse(hn::Lt(x, splat(3)), between(x, -3, 3, polynomial(x, 1.0F / 3, 0.5F)), one);
    case Activation::kSigmoid:
      return hn::Mul(x, hn::Sub(one, x));
    case Activation::kSwish:
      return gated_slope(hn::Mul(x, alpha), hn::Mul(x, alpha));
    case Activation::kTanh:
      return hn::NegMulAdd(x, x, one);
    case Activation::kGelu:
      return gelu_slope(x);
    case Activation::kGeluTanh:
      return gelu_tanh_slope(x);
    default:
      return one;
  }
}

void activation_gradient(const Activation& activation, const float* gradient, const float* value,
                         float* output, int64_t count) {
  for_each_vector(count, [=, function = activation](int64_t index, int64_t lanes) {
    const Vector x = load(value + index, lanes);
    const Vector given = load(gradient + index, lanes);
    store(function.kind == Activation::kClip ? between(x, function.alpha, function.beta, given)
                                             : hn::Mul(given, slope(function, x)),
          output + index, lanes);
  });
}

// The sum of `term(index, lanes)`, whose lanes past the end may hold anything.
template <typename Term>
HWY_INLINE float total_of(int64_t count, Term term) {
  Vector total = splat(0);
  for_each_vector(count, [&](int64_t index, int64_t lanes) {
    const Vector next = term(index, lanes);
    total = hn::Add(total, lanes == kLanes ? next : hn::IfThenElseZero(hn::FirstN(kFloats, lanes), next));
  });
  return sum_of_lanes(total);
}

void softmax_gradient(const float* gradient, const float* probabilities, float* output, int64_t count) {
  const Vector mean = splat(total_of(count, [=](int64_t index, int64_t lanes) {
    return hn::Mul(load(gradient + index, lanes), load(probabilities + index, lanes));
  }));
  for_each_vector(count, [=](int64_t index, int64_t lanes) {
    store(hn::Mul(hn::Sub(load(gradient + index, lanes), mean), load(probabilities + index, lanes)),
          output + index, lanes);
  });
}

void norm_gradient(const NormGradientRow& given) {
  const NormGradientRow row = given;
  const auto mean_of = [&](auto term) { return total_of(row.length, term) / static_cast<float>(row.length); };
  const auto input = [&](int64_t index, int64_t lanes) { return load(row.input + index, lanes); };
  const auto scaled = [&](int64_t index, int64_t lanes) {
    return hn::Mul(load(row.gradient + index, lanes), load(row.scale + index, lanes));
  };
  const Vector mean = splat(row.is_centered ? mean_of(input) : 0);
  const Vector drift = splat(row.is_centered ? mean_of(scaled) : 0);
  const auto centered = [&](int64_t index, int64_t lanes) { return hn::Sub(input(index, lanes), mean); };
  const float variance = mean_of(
      [&](int64_t index, int64_t lanes) { return hn::Mul(centered(index, lanes), centered(index, lanes)); });
  const float inverse = 1 / __builtin_sqrtf(variance + row.epsilon);
  const Vector overlap = splat(inverse * mean_of([&](int64_t index, int64_t lanes) {
                                 return hn::Mul(scaled(index, lanes), centered(index, lanes));
                               }));

  for_each_vector(row.length, [&](int64_t index, int64_t lanes) {
    const Vector normal = hn::Mul(centered(index, lanes), splat(inverse));
    store(hn::MulAdd(load(row.gradient + index, lanes), normal, load(row.of_scale + index, lanes)),
          row.of_scale + index, lanes);
    store(hn::Mul(hn::NegMulAdd(normal, overlap, hn::Sub(scaled(index, lanes), drift)), splat(inverse)),
          row.of_input + index, lanes);
  });
}

HWY_INLINE Vector load_or_zero(const float* source, int64_t index, int64_t lanes) {
  return source != nullptr ? load(source + index, lanes) : splat(0);
}

// A few rows at a time, so that memory is read nearly in order.
void sum_columns(const ColumnSums& given) {
  constexpr int64_t kRows = 8;
  const ColumnSums block = given;
  for (int64_t first = 0; first < block.rows; first += kRows) {
    for_each_vector(block.columns, [&](int64_t column, int64_t lanes) {
      const Vector a_origin = load_or_zero(block.a.origins, column, lanes);
      const Vector b_origin = load_or_zero(block.b.origins, column, lanes);
      Vector sum = first > 0 ? load(block.sums + column, lanes) : splat(0);
      Vector product = first > 0 ? load(block.products + column, lanes) : splat(0);
      for (int64_t row = first; row < smaller(first + kRows, block.rows); ++row) {
        const int64_t index = row * block.columns + column;
        const Vector a = hn::Sub(load(block.a.data + index, lanes), a_origin);
        sum = hn::Add(sum, a);
        product = hn::MulAdd(a, hn::Sub(load(block.b.data + index, lanes), b_origin), product);
      }
      store(sum, block.sums + column, lanes);
      store(product, block.products + column, lanes);
    });
  }
}

void blend_columns(const ColumnBlend& given) {
  const ColumnBlend block = given;
  for (int64_t first = 0; first < block.rows * block.columns; first += block.columns) {
    for_each_vector(block.columns, [&](int64_t column, int64_t lanes) {
      const Vector a =
          hn::Sub(load(block.a.data + first + column, lanes), load_or_zero(block.a.origins, column, lanes));
      Vector result =
          hn::MulAdd(a, load(block.a_factors + column, lanes), load(block.addends + column, lanes));
      if (block.b != nullptr)
        result =
            hn::MulAdd(load(block.b + first + column, lanes), load(block.b_factors + column, lanes), result);
      store(result, block.output + first + column, lanes);
    });
  }
}

Exponentials sum_exponentials(const float* input, int64_t count) {
  Vector largest = splat(-kInfinity);
  for_each_vector(count, [&](int64_t index, int64_t lanes) {
    largest = hn::Max(largest, load(input + index, lanes, -kInfinity));
  });
  largest = hn::MaxOfLanes(kFloats, largest);
  return {hn::GetLane(largest), total_of(count, [=](int64_t index, int64_t lanes) {
            return exp2_nonpositive(
                hn::Mul(hn::Sub(load(input + index, lanes, -kInfinity), largest), splat(kLog2E)));
          })};
}

void max_pool_gradient(const int64_t* taps, int64_t tap_count, const float* input, const float* gradient,
                       float* output, int64_t channels) {
  for_each_vector(channels, [=](int64_t channel, int64_t lanes) {
    Vector largest = splat(-kInfinity);
    for (int64_t tap = 0; tap < tap_count; ++tap)
      largest = hn::Max(largest, load(input + taps[tap] + channel, lanes));
    Vector rest = load(gradient + channel, lanes);
    for (int64_t tap = 0; tap < tap_count; ++tap) {
      const int64_t index = taps[tap] + channel;
      const auto wins = hn::Eq(load(input + index, lanes), largest);
      store(hn::Add(load(output + index, lanes), hn::IfThenElseZero(wins, rest)), output + index, lanes);
      rest = hn::IfThenZeroElse(wins, rest);
    }
  });
}

void optimize(const OptimizerStep& given) {
  const OptimizerStep step = given;
  for_each_vector(step.count, [&](int64_t index, int64_t lanes) {
    const auto blend = [&](float* moments, float kept, Vector next) {
      const Vector moment = hn::MulAdd(load(moments + index, lanes), splat(kept), next);
      store(moment, moments + index, lanes);
      return moment;
    };
    const Vector weight = load(step.weights + index, lanes);
    const Vector gradient = hn::Mul(load(step.gradients + index, lanes), splat(step.gradient_scale));
    Vector change = gradient;
    if (step.second_moments != nullptr) {
      const Vector mean =
          blend(step.first_moments, step.momentum, hn::Mul(gradient, splat(1 - step.momentum)));
      const Vector square =
          blend(step.second_moments, step.beta2, hn::Mul(hn::Mul(gradient, gradient), splat(1 - step.beta2)));
      const Vector root = hn::Sqrt(hn::Mul(square, splat(step.second_correction)));
      change = hn::Div(hn::Mul(mean, splat(step.first_correction)), hn::Add(root, splat(step.epsilon)));
    }
    change = hn::MulAdd(weight, splat(step.decay), change);
    if (step.second_moments == nullptr && step.first_moments != nullptr)
      change = blend(step.first_moments, step.momentum, change);
    store(hn::NegMulAdd(change, splat(step.rate), weight), step.weights + index, lanes);
    store(splat(0), step.gradients + index, lanes);
  });
}

}  // namespace

const TrainingTable& training_table() {
  static constexpr TrainingTable kTable = {activation_gradient, softmax_gradient, norm_gradient,
                                           sum_columns,         blend_columns,    sum_exponentials,
                                           max_pool_gradient,   optimize};
  return kTable;
}

}  // namespace doppio::kernels::DOPPIO_ISA
