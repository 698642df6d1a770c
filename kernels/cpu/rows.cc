// Functions of a whole row. A row fits in the cache, so each takes several simple passes.
#include "kernels/cpu/scores.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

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
  const float total = write_exponentials(output, output, row.length, write_scores(row), 1);
  const Vector reciprocal = splat(1 / total);
  for_each_vector(row.length, [=](int64_t index, int64_t lanes) {
    store(hn::Mul(load(output + index, lanes), reciprocal), output + index, lanes);
  });
}

void exponentiate(const ScoreRows& block) { exponentiate_to(block, block.scores, block.stride); }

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
