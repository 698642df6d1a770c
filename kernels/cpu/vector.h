// The widest vector of floats that this translation unit's flags allow.
//
// Kernels call nothing that is inline in a shared header, std::min included: the linker keeps one copy of
// such a function, and it might be the one with instructions that this CPU lacks.
#pragma once

#define HWY_COMPILE_ONLY_STATIC 1
#define HWY_DISABLE_PCLMUL_AES 1
#define HWY_IS_DEBUG_BUILD 0
// Tiles are sized at compile time, which scalable vectors are not.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
// Without optimisation some of Highway's own functions stay out of line, so each set has its own namespace.
#define DOPPIO_PASTE(left, right) left##right
#define DOPPIO_JOIN(left, right) DOPPIO_PASTE(left, right)
#define hwy DOPPIO_JOIN(hwy_, DOPPIO_ISA)
#include <hwy/highway.h>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/unroll.h"

// sparse_gemm.cc needs AVX2's or AVX-512's vectors and tile. A builder's flags can give them to any set.
#if HWY_ARCH_X86 && (HWY_TARGET <= HWY_AVX3 || (HWY_TARGET == HWY_AVX2 && !defined(__AVX512F__)))
#define DOPPIO_SPARSE_GEMM 1
#endif

namespace doppio::kernels::DOPPIO_ISA {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

constexpr Floats kFloats;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

// A GEMM tile is 6 rows of this many vectors. With 16 registers that is 12 accumulators, 2 loads and a
// broadcast; with 32, 24 and 4. Either hides the FMA latency on both ports.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kTileVectors = 4;
#else
constexpr int kTileVectors = 2;
#endif
constexpr int kTileRows = 6;
constexpr int64_t kPanelWidth = kTileVectors * kLanes;

constexpr float kInfinity = __builtin_inff();

HWY_INLINE constexpr int64_t smaller(int64_t left, int64_t right) { return left < right ? left : right; }

HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vector load(const float* source) { return hn::LoadU(kFloats, source); }
HWY_INLINE void store(Vector value, float* target) { hn::StoreU(value, kFloats, target); }
HWY_INLINE float sum_of_lanes(Vector value) { return hn::GetLane(hn::SumOfLanes(kFloats, value)); }

// The first `count` lanes, with `fill` in the others. They touch no memory past those lanes.
HWY_INLINE Vector load(const float* source, int64_t count, float fill = 0) {
  if (count == kLanes) return load(source);
#if defined(__AVX2__)
  const auto mask = hn::FirstN(kFloats, count);
  return hn::IfThenElse(mask, hn::MaskedLoad(mask, kFloats, source), splat(fill));
#else
  float lanes[kLanes];
  for (int64_t lane = 0; lane < kLanes; ++lane) lanes[lane] = lane < count ? source[lane] : fill;
  return load(lanes);
#endif
}

HWY_INLINE void store(Vector value, float* target, int64_t count) {
  if (count == kLanes) return store(value, target);
#if defined(__AVX2__)
  hn::BlendedStore(value, hn::FirstN(kFloats, count), kFloats, target);
#else
  float lanes[kLanes];
  store(value, lanes);
  for (int64_t lane = 0; lane < count; ++lane) target[lane] = lanes[lane];
#endif
}

// Calls `step(index, lanes)` across [0, count). Inlining makes `lanes` a constant for all but the last.
template <typename Step>
HWY_INLINE HWY_FLATTEN void for_each_vector(int64_t count, Step step) {
  int64_t index = 0;
  for (; index + kLanes <= count; index += kLanes) step(index, kLanes);
  if (index < count) step(index, count - index);
}

// A NaN stays one. x86's minimum and maximum give their second operand then; others' may drop it.
HWY_INLINE Vector clip(Vector value, Vector low, Vector high) {
#if defined(__AVX2__)
  return hn::Min(high, hn::Max(low, value));
#else
  return hn::IfThenElse(hn::Lt(value, low), low, hn::IfThenElse(hn::Gt(value, high), high, value));
#endif
}

// Kernels clip in registers, with infinite bounds if there is nothing to clip, and leave the other
// activations to a second pass over their output while it is in the cache.
struct Bounds {
  explicit Bounds(const Activation& activation)
      : low(activation.kind == Activation::kClip ? activation.alpha : -kInfinity),
        high(activation.kind == Activation::kClip ? activation.beta : kInfinity),
        needs_second_pass(activation.kind != Activation::kClip && activation.kind != Activation::kNone) {}

  float low;
  float high;
  bool needs_second_pass;
};

}  // namespace doppio::kernels::DOPPIO_ISA
