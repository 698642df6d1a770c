// The passes of a softmax over a row, whose weights are written as float32 or as bfloat16.
#pragma once

#include "kernels/cpu/polynomials.h"
#include "kernels/cpu/rounding.h"

namespace doppio::kernels::DOPPIO_ISA {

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

// Writes exp(scale (score - largest)) for each score, and returns their sum. Whatever the maximum makes of a
// NaN, its exponential is NaN, and so is the sum.
template <typename T>
HWY_INLINE HWY_FLATTEN float write_exponentials(const float* scores, T* weights, int64_t count,
                                                Vector largest, float scale) {
  const Vector factor = splat(scale * kLog2E);
  return sum_terms(count, [=](int64_t index, int64_t lanes) {
    const Vector score = load(scores + index, lanes, -kInfinity);
    const Vector weight = exp2_nonpositive(hn::Mul(hn::Sub(score, largest), factor));
    store(weight, weights + index, lanes);
    return weight;
  });
}

// A row's largest score is found a row ahead, so that nothing waits for it. With no mask the scale can wait
// too, if it is positive and moderate.
template <typename T>
HWY_INLINE HWY_FLATTEN void exponentiate_to(const ScoreRows block, T* output, int64_t output_stride) {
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
      T* weights = output + row * output_stride;
      const float total = write_exponentials(block.scores + row * block.stride, weights, block.length,
                                             largest, scales_late ? block.scale : 1);
      const bool is_dropped = block.zero_nan && __builtin_isnan(total) != 0;
      if (is_dropped) __builtin_memset(weights, 0, block.length * sizeof(T));
      block.factors[row] = is_dropped ? 1 : 1 / total;
    }
    largest = next;
  }
}

}  // namespace doppio::kernels::DOPPIO_ISA
