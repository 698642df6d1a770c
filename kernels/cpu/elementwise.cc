// Functions of each element of a row.
#if !defined(__wasm__)
#include <sleef.h>
#endif

#include "kernels/cpu/activations.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

template <typename Function>
HWY_FLATTEN void map(const float* input, float* output, int64_t count, Function function) {
  for_each_vector(count, [=](int64_t index, int64_t lanes) {
    store(function(load(input + index, lanes)), output + index, lanes);
  });
}

// A polynomial is one long chain, and the CPU looks too few instructions ahead to find the next vector's.
template <typename Function>
HWY_FLATTEN void map_interleaved(const float* input, float* output, int64_t count, Function function) {
  constexpr int kChains = 4;
  int64_t index = 0;
  for (; index + kChains * kLanes <= count; index += kChains * kLanes) {
    Vector results[kChains];
    DOPPIO_UNROLL for (int chain = 0; chain < kChains; ++chain) results[chain] =
        function(load(input + index + chain * kLanes));
    DOPPIO_UNROLL for (int chain = 0; chain < kChains; ++chain)
        store(results[chain], output + index + chain * kLanes);
  }
  map(input + index, output + index, count - index, function);
}

template <typename Function>
HWY_FLATTEN void combine(RowInput left, RowInput right, float* output, int64_t count, Function function) {
  if (left.repeats) {
    const Vector repeated = splat(*left.data);
    return map(right.data, output, count, [=](Vector x) { return function(repeated, x); });
  }
  if (right.repeats) {
    const Vector repeated = splat(*right.data);
    return map(left.data, output, count, [=](Vector x) { return function(x, repeated); });
  }
  for_each_vector(count, [=](int64_t index, int64_t lanes) {
    store(function(load(left.data + index, lanes), load(right.data + index, lanes)), output + index, lanes);
  });
}

// sleef names each function after its vector's width.
#if defined(__AVX512F__)
using SleefVector = __m512;
#define DOPPIO_SLEEF(name, accuracy) Sleef_##name##f16_##accuracy
#elif defined(__AVX2__)
using SleefVector = __m256;
#define DOPPIO_SLEEF(name, accuracy) Sleef_##name##f8_##accuracy
#elif defined(__SSE2__)
using SleefVector = __m128;
#define DOPPIO_SLEEF(name, accuracy) Sleef_##name##f4_##accuracy
#elif defined(__aarch64__)
using SleefVector = float32x4_t;
#define DOPPIO_SLEEF(name, accuracy) Sleef_##name##f4_##accuracy
#elif defined(__wasm__)
// sleef has no port to it, so the C library's functions stand in.
using SleefVector = float;
#define DOPPIO_SLEEF(name, accuracy) [](float value) { return __builtin_##name##f(value); }
#else
using SleefVector = float;
#define DOPPIO_SLEEF(name, accuracy) Sleef_##name##f_##accuracy
#endif

template <typename Function>
void map_with_sleef(const float* input, float* output, int64_t count, Function function) {
  constexpr int64_t kWidth = sizeof(SleefVector) / sizeof(float);
  const auto step = [&](int64_t index, size_t bytes) {
    SleefVector value = {};
    __builtin_memcpy(&value, input + index, bytes);
    value = function(value);
    __builtin_memcpy(output + index, &value, bytes);
  };
  int64_t index = 0;
  for (; index + kWidth <= count; index += kWidth) step(index, sizeof(SleefVector));
  if (index < count) step(index, (count - index) * sizeof(float));
}

}  // namespace

void activate(const Activation& activation, const float* input, float* output, int64_t count) {
  with_activation(
      activation, [=](auto function) { map(input, output, count, function); },
      [=](auto function) { map_interleaved(input, output, count, function); });
}

void unary(Unary function, const float* input, float* output, int64_t count) {
  switch (function) {
    case Unary::kSqrt:
      return map(input, output, count, [](Vector x) { return hn::Sqrt(x); });
    case Unary::kExp:
      return map_with_sleef(input, output, count, DOPPIO_SLEEF(exp, u10));
    case Unary::kLog:
      return map_with_sleef(input, output, count, DOPPIO_SLEEF(log, u10));
    case Unary::kSin:
      return map_with_sleef(input, output, count, DOPPIO_SLEEF(sin, u35));
    case Unary::kCos:
      return map_with_sleef(input, output, count, DOPPIO_SLEEF(cos, u35));
    case Unary::kErf:
      return map_interleaved(input, output, count, [](Vector x) { return erf(x); });
  }
}

void binary(Binary function, RowInput left, RowInput right, float* output, int64_t count) {
  switch (function) {
    case Binary::kAdd:
      return combine(left, right, output, count, [](Vector x, Vector y) { return hn::Add(x, y); });
    case Binary::kSub:
      return combine(left, right, output, count, [](Vector x, Vector y) { return hn::Sub(x, y); });
    case Binary::kMul:
      return combine(left, right, output, count, [](Vector x, Vector y) { return hn::Mul(x, y); });
    case Binary::kDiv:
      return combine(left, right, output, count, [](Vector x, Vector y) { return hn::Div(x, y); });
  }
}

HWY_FLATTEN void blend_lines(const LineBlend& given) {
  const LineBlend blend = given;
  for (int64_t tap = 0; tap < blend.taps; tap += 2) {
    const bool is_pair = tap + 1 < blend.taps;
    const float* first = blend.source + blend.indices[tap] * blend.length;
    const float* second = is_pair ? blend.source + blend.indices[tap + 1] * blend.length : nullptr;
    const Vector first_weight = splat(blend.weights[tap]);
    const Vector second_weight = splat(is_pair ? blend.weights[tap + 1] : 0);
    for_each_vector(blend.length, [&](int64_t index, int64_t lanes) {
      Vector sum = tap > 0 ? load(blend.output + index, lanes) : splat(0);
      sum = hn::MulAdd(load(first + index, lanes), first_weight, sum);
      if (is_pair) sum = hn::MulAdd(load(second + index, lanes), second_weight, sum);
      store(sum, blend.output + index, lanes);
    });
  }
}

#if defined(__F16C__)

// Eight at a time is as fast as memory.
constexpr int64_t kHalves = 8;

void from_float16(const std::byte* input, float* output, int64_t count) {
  const auto step = [=](int64_t index, size_t length) {
    __m128i halves = {};
    __builtin_memcpy(&halves, input + 2 * index, 2 * length);
    const __m256 floats = _mm256_cvtph_ps(halves);
    __builtin_memcpy(output + index, &floats, 4 * length);
  };
  int64_t index = 0;
  for (; index + kHalves <= count; index += kHalves) step(index, kHalves);
  if (index < count) step(index, count - index);
}

void to_float16(const float* input, std::byte* output, int64_t count) {
  const auto step = [=](int64_t index, size_t length) {
    __m256 floats = {};
    __builtin_memcpy(&floats, input + index, 4 * length);
    const __m128i halves = _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT);
    __builtin_memcpy(output + 2 * index, &halves, 2 * length);
  };
  int64_t index = 0;
  for (; index + kHalves <= count; index += kHalves) step(index, kHalves);
  if (index < count) step(index, count - index);
}

#endif

}  // namespace doppio::kernels::DOPPIO_ISA
