// The small steps of a language model, each done in one pass over a row that is in the cache.
#include "kernels/cpu/language_table.h"
#include "kernels/cpu/polynomials.h"
#include "kernels/cpu/ttt_table.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

HWY_FLATTEN void finish_row(const ProductRow& given) {
  const ProductRow row = given;
  const bool is_silu = row.activation.kind == Activation::kSwish && row.activation.alpha == 1;
  const bool needs_own_pass = row.activation.kind != Activation::kNone && !is_silu;
  const auto biased = [&](int64_t index, int64_t lanes) {
    const Vector bias = row.bias != nullptr ? load(row.bias + index, lanes) : splat(0);
    const Vector sum = hn::MulAdd(load(row.sums + index, lanes), splat(row.scale), bias);
    return row.limit != 0 ? clip(sum, splat(-kInfinity), splat(row.limit)) : sum;
  };
  const auto other = [&](int64_t index, int64_t lanes) {
    Vector sum = hn::Mul(load(row.gated + index, lanes), splat(row.gated_scale));
    if (row.gated_bias != nullptr) sum = hn::Add(sum, load(row.gated_bias + index, lanes));
    return row.limit != 0 ? hn::Add(clip(sum, splat(-row.limit), splat(row.limit)), splat(1)) : sum;
  };
  if (needs_own_pass) {
    for_each_vector(row.length, [&](int64_t index, int64_t lanes) {
      store(biased(index, lanes), row.sums + index, lanes);
    });
    activate(row.activation, row.sums, row.sums, row.length);
  }

  for_each_vector(row.length, [&](int64_t index, int64_t lanes) {
    Vector result = needs_own_pass ? load(row.sums + index, lanes) : biased(index, lanes);
    if (is_silu) result = gated(result, result);
    if (row.is_squared) result = hn::Mul(result, result);
    if (row.gated != nullptr) result = hn::Mul(result, other(index, lanes));
    if (row.residual != nullptr) result = hn::Add(result, load(row.residual + index, lanes));
    store(result, row.output + index, lanes);
  });
}

HWY_FLATTEN void turn(const HeadTurn& given, const float* input, float* output) {
  const HeadTurn head = given;
  if (head.norm != nullptr) {
    normalize({head.depth, input, output, head.norm, nullptr, head.epsilon, false});
    input = output;
  }
  const int64_t turned = 2 * head.pairs;
  for_each_vector(head.depth - turned, [&](int64_t index, int64_t lanes) {
    store(load(input + turned + index, lanes), output + turned + index, lanes);
  });

  int64_t pair = 0;
  for (; pair + kLanes <= head.pairs; pair += kLanes) {
    Vector first = load(input + pair);
    Vector second = load(input + head.pairs + pair);
    if (head.is_interleaved) hn::LoadInterleaved2(kFloats, input + 2 * pair, first, second);
    const Vector cosine = load(head.cosines + pair);
    const Vector sine = load(head.sines + pair);
    const Vector new_first = hn::NegMulAdd(second, sine, hn::Mul(first, cosine));
    const Vector new_second = hn::MulAdd(first, sine, hn::Mul(second, cosine));
    if (head.is_interleaved) {
      hn::StoreInterleaved2(new_first, new_second, kFloats, output + 2 * pair);
    } else {
      store(new_first, output + pair);
      store(new_second, output + head.pairs + pair);
    }
  }
  for (; pair < head.pairs; ++pair) {
    const int64_t at = head.is_interleaved ? 2 * pair : pair;
    const int64_t partner = head.is_interleaved ? at + 1 : at + head.pairs;
    const float first = input[at];
    const float second = input[partner];
    output[at] = first * head.cosines[pair] - second * head.sines[pair];
    output[partner] = first * head.sines[pair] + second * head.cosines[pair];
  }
}

// NaN if any is.
HWY_FLATTEN float largest_of(const float* logits, int64_t count) {
  Vector largest = splat(-kInfinity);
  auto are_numbers = hn::Eq(largest, largest);
  for_each_vector(count, [&](int64_t index, int64_t lanes) {
    const Vector logit = load(logits + index, lanes, -kInfinity);
    largest = hn::Max(largest, logit);
    are_numbers = hn::And(are_numbers, hn::Eq(logit, logit));
  });
  return hn::AllTrue(kFloats, are_numbers) ? hn::GetLane(hn::MaxOfLanes(kFloats, largest))
                                           : __builtin_nanf("");
}

struct Weights {
  const float* data;
  int64_t count;

  // The sum, or else the number, of those from `lowest` up. Short runs keep the rounding small.
  HWY_FLATTEN double mass_from(float lowest, bool counts) const {
    constexpr int64_t kRun = 512;
    double total = 0;
    for (int64_t first = 0; first < count; first += kRun) {
      Vector sum = splat(0);
      for_each_vector(smaller(kRun, count - first), [&](int64_t index, int64_t lanes) {
        const Vector weight = load(data + first + index, lanes, -1);
        sum = hn::Add(sum, hn::IfThenElseZero(hn::Ge(weight, splat(lowest)), counts ? splat(1) : weight));
      });
      total += sum_of_lanes(sum);
    }
    return total;
  }

  // The highest threshold, from `lowest` to 1, that leaves `wanted`. Positive floats are ordered as their
  // bits are, so 30 halvings find it exactly, with nothing sorted.
  float threshold(float lowest, double wanted, bool counts) const {
    auto low = __builtin_bit_cast(int32_t, lowest);
    auto high = __builtin_bit_cast(int32_t, 1.0F);
    while (low < high) {
      const int32_t middle = high - (high - low) / 2;
      if (mass_from(__builtin_bit_cast(float, middle), counts) >= wanted) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    return __builtin_bit_cast(float, low);
  }
};

int32_t sample(const SampleSettings& settings, const float* logits, float* weights, int64_t count) {
  constexpr float kColdest = 1e-30F;
  const float largest = largest_of(logits, count);
  if (__builtin_isfinite(largest) == 0) return -1;
  int32_t chosen = 0;
  if (!(settings.temperature > kColdest)) {
    while (logits[chosen] != largest) ++chosen;
    return chosen;
  }

  const Vector sharpness = splat(kLog2E / settings.temperature);
  for_each_vector(count, [&](int64_t index, int64_t lanes) {
    store(exp2_nonpositive(hn::Mul(hn::Sub(load(logits + index, lanes, largest), splat(largest)), sharpness)),
          weights + index, lanes);
  });
  const Weights all{weights, count};
  float lowest = __FLT_MIN__;
  if (settings.top_k >= 1) lowest = all.threshold(lowest, settings.top_k, true);
  if (settings.top_p < 1)
    lowest = all.threshold(lowest, settings.top_p * all.mass_from(lowest, false), false);
  if (settings.min_p > lowest) lowest = settings.min_p;

  double rest = settings.draw * all.mass_from(lowest, false);
  for (int32_t token = 0; token < count && rest >= 0; ++token) {
    if (weights[token] < lowest) continue;
    chosen = token;
    rest -= weights[token];
  }
  return chosen;
}

constexpr LanguageTable kTable = {multiply_narrow, widen,          finish_row,     turn,  write_cache, attend,
                                  sample,          convolve_token, sum_of_squares, recur, ttt_table};

}  // namespace

const LanguageTable& language_table() { return kTable; }

}  // namespace doppio::kernels::DOPPIO_ISA
