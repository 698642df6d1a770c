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

// The largest of `score(index, lanes)` over a row, in every lane.
template <typename Score>
HWY_INLINE HWY_FLATTEN Vector largest_score(int64_t count, Score score) {
  constexpr int kChains = 4;
  Vector chains[kChains] = {splat(-kInfinity), splat(-kInfinity), splat(-kInfinity), splat(-kInfinity)};
  int64_t index = 0;
  for (; index + kChains * kLanes <= count; index += kChains * kLanes) {
    DOPPIO_UNROLL for (int chain = 0; chain < kChains; ++chain) {
      chains[chain] = hn::Max(chains[chain], score(index + chain * kLanes, kLanes));
    }
  }
  Vector all = hn::Max(hn::Max(chains[0], chains[1]), hn::Max(chains[2], chains[3]));
  for_each_vector(count - index, [&](int64_t rest, int64_t lanes) {
    const Vector next = score(index + rest, lanes);
    all = hn::Max(all, lanes < kLanes ? hn::IfThenElse(hn::FirstN(kFloats, lanes), next, all) : next);
  });
  return hn::MaxOfLanes(kFloats, all);
}

// Writes scale x + mask to the output, and returns the largest.
HWY_INLINE HWY_FLATTEN Vector write_scores(const SoftmaxRow row, const float* mask = nullptr) {
  return largest_score(row.length, [=](int64_t index, int64_t lanes) {
    const Vector addend = mask != nullptr ? load(mask + index, lanes) : splat(0);
    const Vector score = hn::MulAdd(load(row.input + index, lanes), splat(row.scale), addend);
    store(score, row.output + index, lanes);
    return score;
  });
}

// Replaces each score by exp(scale (score - largest)), and returns their sum. Whatever the maximum makes of a
// NaN, its exponential is NaN, and so is the sum.
HWY_INLINE HWY_FLATTEN float write_exponentials(float* scores, int64_t count, Vector largest, float scale) {
  const Vector factor = splat(scale * kLog2E);
  return sum_terms(count, [=](int64_t index, int64_t lanes) {
    const Vector score = load(scores + index, lanes, -kInfinity);
    const Vector weight = exp2_nonpositive(hn::Mul(hn::Sub(score, largest), factor));
    store(weight, scores + index, lanes);
    return weight;
  });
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

HWY_FLATTEN void softmax(const SoftmaxRow& row) {
  float* const output = row.output;
  const float total = write_exponentials(output, row.length, write_scores(row), 1);
  const Vector reciprocal = splat(1 / total);
  for_each_vector(row.length, [=](int64_t index, int64_t lanes) {
    store(hn::Mul(load(output + index, lanes), reciprocal), output + index, lanes);
  });
}

// A row's largest score is found a row ahead, so that nothing waits for it. With no mask the scale can wait
// too, if it is positive and moderate.
HWY_FLATTEN void exponentiate(const ScoreRows& given) {
  const ScoreRows block = given;
  const bool scales_late = block.mask == nullptr && block.scale > 0x1p-64F && block.scale <= 1;
  Vector largest = splat(0);
  for (int64_t row = -1; row < block.rows; ++row) {
    Vector next = largest;
    if (row + 1 < block.rows) {
      float* ahead = block.scores + (row + 1) * block.stride;
      const float* mask = block.mask != nullptr ? block.mask + (row + 1) * block.mask_stride : nullptr;
      const auto read = [=](int64_t index, int64_t lanes) { return load(ahead + index, lanes); };
      next = scales_late ? largest_score(block.length, read)
                         : write_scores({block.length, ahead, ahead, block.scale}, mask);
    }
    if (row >= 0) {
      float* scores = block.scores + row * block.stride;
      const float total = write_exponentials(scores, block.length, largest, scales_late ? block.scale : 1);
      const bool is_dropped = block.zero_nan && __builtin_isnan(total) != 0;
      if (is_dropped) __builtin_memset(scores, 0, block.length * sizeof(float));
      block.factors[row] = is_dropped ? 1 : 1 / total;
    }
    largest = next;
  }
}

// The variance is taken around the mean, so a large mean does not cancel it away. Each of the three passes
// waits for the one before, so short rows go through them together.
HWY_FLATTEN void normalize(const NormRow& given) {
  constexpr int64_t kMostTogether = 8;
  constexpr int64_t kLongRow = 512;
  const NormRow row = given;
  const auto length = static_cast<float>(row.length);
  const int64_t together = row.length < kLongRow ? kMostTogether : 1;
  for (int64_t first = 0; first < row.rows; first += together) {
    const int64_t count = smaller(together, row.rows - first);
    const float* input = row.input + first * row.length;
    float means[kMostTogether] = {};
    for (int64_t member = 0; row.is_centered && member < count; ++member)
      means[member] = sum(input + member * row.length, row.length) / length;
    const auto deviations_of = [&](int64_t member) {
      return [x = input + member * row.length, mean = means[member]](int64_t index, int64_t lanes) {
        return hn::Sub(load(x + index, lanes, mean), splat(mean));
      };
    };

    float reciprocals[kMostTogether];
    for (int64_t member = 0; member < count; ++member) {
      const float squares =
          sum_terms(row.length, [deviation = deviations_of(member)](int64_t index, int64_t lanes) {
            const Vector distance = deviation(index, lanes);
            return hn::Mul(distance, distance);
          });
      reciprocals[member] = 1 / __builtin_sqrtf(squares / length + row.epsilon);
    }

    for (int64_t member = 0; member < count; ++member) {
      const Vector reciprocal = splat(reciprocals[member]);
      float* output = row.output + (first + member) * row.length;
      for_each_vector(row.length, [&, deviation = deviations_of(member)](int64_t index, int64_t lanes) {
        const Vector bias = row.bias != nullptr ? load(row.bias + index, lanes) : splat(0);
        const Vector normalized = hn::Mul(deviation(index, lanes), reciprocal);
        store(hn::MulAdd(normalized, load(row.scale + index, lanes), bias), output + index, lanes);
      });
    }
  }
}

}  // namespace doppio::kernels::DOPPIO_ISA
