// Functions of a whole row. A row fits in the cache, so each takes several simple passes.
#include "kernels/cpu/polynomials.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

// The sum of `term(index, lanes)` over a row. Four chains hide the adder's latency, and adding up blocks
// keeps the rounding of a long row small.
template <typename Term>
HWY_INLINE HWY_FLATTEN float sum_terms(int64_t count, Term term) {
  constexpr int kChains = 4;
  constexpr int64_t kBlock = 4096;
  double total = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t end = smaller(first + kBlock, count);
    Vector sums[kChains] = {splat(0), splat(0), splat(0), splat(0)};
    int64_t index = first;
    for (; index + kChains * kLanes <= end; index += kChains * kLanes) {
      DOPPIO_UNROLL for (int chain = 0; chain < kChains; ++chain) {
        sums[chain] = hn::Add(sums[chain], term(index + chain * kLanes, kLanes));
      }
    }
    for_each_vector(end - index, [&](int64_t rest, int64_t lanes) {
      sums[0] = hn::Add(sums[0], term(index + rest, lanes));
    });
    total += sum_of_lanes(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
  }
  return static_cast<float>(total);
}

// Writes scale x + mask to the output, and returns the largest.
HWY_FLATTEN float write_scores(const SoftmaxRow row) {
  Vector largest = splat(-kInfinity);
  for_each_vector(row.length, [&](int64_t index, int64_t lanes) {
    const Vector mask = row.mask != nullptr ? load(row.mask + index, lanes) : splat(0);
    Vector score = hn::MulAdd(load(row.input + index, lanes), splat(row.scale), mask);
    store(score, row.output + index, lanes);
    if (lanes < kLanes) score = hn::IfThenElse(hn::FirstN(kFloats, lanes), score, largest);
    largest = hn::Max(largest, score);
  });
  return hn::GetLane(hn::MaxOfLanes(kFloats, largest));
}

HWY_INLINE Vector larger_or_nan(Vector known, Vector next) {
  return hn::IfThenElse(hn::Or(hn::Gt(next, known), hn::IsNaN(next)), next, known);
}

}  // namespace

HWY_FLATTEN float largest(const float* input, int64_t count) {
  Vector chains[2] = {splat(-kInfinity), splat(-kInfinity)};
  int64_t index = 0;
  for (; index + 2 * kLanes <= count; index += 2 * kLanes) {
    chains[0] = larger_or_nan(chains[0], load(input + index));
    chains[1] = larger_or_nan(chains[1], load(input + index + kLanes));
  }
  Vector all = larger_or_nan(chains[0], chains[1]);
  for_each_vector(count - index, [&](int64_t rest, int64_t lanes) {
    all = larger_or_nan(all, load(input + index + rest, lanes, -kInfinity));
  });
  return hn::AllTrue(kFloats, hn::Eq(all, all)) ? hn::GetLane(hn::MaxOfLanes(kFloats, all))
                                                : __builtin_nanf("");
}

HWY_FLATTEN void largest_of_rows(const float* input, int64_t rows, int64_t stride, float* output,
                                 int64_t columns) {
  __builtin_memcpy(output, input, columns * sizeof(float));
  for (int64_t row = 1; row < rows; ++row) {
    for_each_vector(columns, [=](int64_t column, int64_t lanes) {
      store(larger_or_nan(load(output + column, lanes), load(input + row * stride + column, lanes)),
            output + column, lanes);
    });
  }
}

float sum(const float* input, int64_t count) {
  return sum_terms(count, [=](int64_t index, int64_t lanes) { return load(input + index, lanes); });
}

// Four rows at a time, so that they are read in order and the output is seldom written.
HWY_FLATTEN void sum_rows(const float* input, int64_t rows, int64_t stride, float* output, int64_t columns) {
  constexpr int64_t kGroup = 4;
  __builtin_memset(output, 0, columns * sizeof(float));
  for (int64_t first = 0; first < rows; first += kGroup, input += kGroup * stride) {
    for_each_vector(columns, [=](int64_t column, int64_t lanes) {
      Vector total = load(output + column, lanes);
      DOPPIO_UNROLL for (int64_t row = 0; row < kGroup; ++row) {
        if (first + row < rows) total = hn::Add(total, load(input + row * stride + column, lanes));
      }
      store(total, output + column, lanes);
    });
  }
}

// Whatever the maximum makes of a NaN, its exponential is NaN, and so is the sum.
HWY_FLATTEN void softmax(const SoftmaxRow& row) {
  float* const output = row.output;
  const Vector largest = splat(write_scores(row));
  const float total = sum_terms(row.length, [=](int64_t index, int64_t lanes) {
    const Vector score = load(output + index, lanes, -kInfinity);
    const Vector weight = exp2_nonpositive(hn::Mul(hn::Sub(score, largest), splat(kLog2E)));
    store(weight, output + index, lanes);
    return weight;
  });

  if (row.zero_nan && __builtin_isnan(total) != 0) {
    __builtin_memset(output, 0, row.length * sizeof(float));
    return;
  }
  const Vector reciprocal = splat(1 / total);
  for_each_vector(row.length, [=](int64_t index, int64_t lanes) {
    store(hn::Mul(load(output + index, lanes), reciprocal), output + index, lanes);
  });
}

// The variance is taken around the mean, so a large mean does not cancel it away.
HWY_FLATTEN void normalize(const NormRow& given) {
  const NormRow row = given;
  const auto length = static_cast<float>(row.length);
  const float mean = row.is_centered ? sum(row.input, row.length) / length : 0;
  const auto deviation = [&](int64_t index, int64_t lanes) {
    return hn::Sub(load(row.input + index, lanes, mean), splat(mean));
  };
  const float squares = sum_terms(row.length, [&](int64_t index, int64_t lanes) {
    const Vector distance = deviation(index, lanes);
    return hn::Mul(distance, distance);
  });

  const Vector reciprocal = splat(1 / __builtin_sqrtf(squares / length + row.epsilon));
  for_each_vector(row.length, [&](int64_t index, int64_t lanes) {
    const Vector bias = row.bias != nullptr ? load(row.bias + index, lanes) : splat(0);
    const Vector normalized = hn::Mul(deviation(index, lanes), reciprocal);
    store(hn::MulAdd(normalized, load(row.scale + index, lanes), bias), row.output + index, lanes);
  });
}

}  // namespace doppio::kernels::DOPPIO_ISA
