// Depthwise convolution and pooling: each channel of a pixel folds the same channel of its window.
//
//   for a few neighbouring pixels:
//     for each vector of channels:
//       for each tap: one load of the weights serves all of the pixels
#include "kernels/cpu/vector.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

struct WeightedSum {
  const float* weights;
  const float* bias;
  Bounds bounds;

  Vector start(int64_t channel, int64_t lanes) const {
    return bias != nullptr ? load(bias + channel, lanes) : splat(0);
  }
  Vector weight(int64_t offset, int64_t lanes) const { return load(weights + offset, lanes); }
  static Vector fold(Vector total, Vector input, Vector weight) { return hn::MulAdd(input, weight, total); }
  Vector finish(Vector total) const { return clip(total, splat(bounds.low), splat(bounds.high)); }
};

struct Maximum {
  static Vector start(int64_t /*channel*/, int64_t /*lanes*/) { return splat(-kInfinity); }
  static Vector weight(int64_t /*offset*/, int64_t /*lanes*/) { return splat(0); }
  // A NaN in the window is the result.
  static Vector fold(Vector total, Vector input, Vector /*weight*/) {
    return hn::IfThenElse(hn::Or(hn::Gt(input, total), hn::IsNaN(input)), input, total);
  }
  static Vector finish(Vector total) { return total; }
};

struct ScaledSum {
  float scale;

  static Vector start(int64_t /*channel*/, int64_t /*lanes*/) { return splat(0); }
  static Vector weight(int64_t /*offset*/, int64_t /*lanes*/) { return splat(0); }
  static Vector fold(Vector total, Vector input, Vector /*weight*/) { return hn::Add(total, input); }
  Vector finish(Vector total) const { return hn::Mul(total, splat(scale)); }
};

// The arguments are copies, so that the compiler knows that no store changes them.
template <int kPixels, typename Fold>
HWY_NOINLINE HWY_FLATTEN void fold_pixels(const WindowRun run, const Fold fold, int64_t first) {
  const int64_t origin = run.origin + first * run.step;
  float* const output = run.output + first * run.channels;
  for_each_vector(run.channels, [&](int64_t channel, int64_t lanes) {
    Vector totals[kPixels];
    DOPPIO_UNROLL for (Vector& total : totals) total = fold.start(channel, lanes);
    for (const Tap* tap = run.taps; tap != run.taps + run.tap_count; ++tap) {
      const Vector weight = fold.weight(tap->weight + channel, lanes);
      const float* input = run.input + (origin + tap->input + channel);
      DOPPIO_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
        totals[pixel] = Fold::fold(totals[pixel], load(input + pixel * run.step, lanes), weight);
      }
    }
    DOPPIO_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
      store(fold.finish(totals[pixel]), output + pixel * run.channels + channel, lanes);
    }
  });
}

template <typename Fold>
void fold_windows(const WindowRun& run, const Fold& fold) {
  int64_t pixel = 0;
  for (; pixel + 6 <= run.pixels; pixel += 6) fold_pixels<6>(run, fold, pixel);
  // The last few overlap their neighbours: one more block costs less than single pixels.
  if (run.pixels >= 6 && run.pixels - pixel > 3) return fold_pixels<6>(run, fold, run.pixels - 6);
  for (; run.pixels >= 3 && run.pixels - pixel > 1; pixel += 3)
    fold_pixels<3>(run, fold, smaller(pixel, run.pixels - 3));
  for (; pixel < run.pixels; ++pixel) fold_pixels<1>(run, fold, pixel);
}

}  // namespace

void depthwise(const WindowRun& run, const float* weights, const Epilogue& epilogue) {
  const Bounds bounds(epilogue.activation);
  fold_windows(run, WeightedSum{weights, epilogue.bias, bounds});
  if (bounds.needs_second_pass)
    activate(epilogue.activation, run.output, run.output, run.pixels * run.channels);
}

void max_pool(const WindowRun& run) { fold_windows(run, Maximum{}); }

void sum_pool(const WindowRun& run, float scale) { fold_windows(run, ScaledSum{scale}); }

}  // namespace doppio::kernels::DOPPIO_ISA
