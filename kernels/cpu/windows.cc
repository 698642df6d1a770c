// Depthwise convolution and pooling: each channel of a pixel folds the same channel of its window.
//
//   for a few neighbouring pixels:
//     for each vector of channels:
//       for each tap: one load of the weights serves all of the pixels
#include "kernels/cpu/bytes.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

// A fold says how its windows' elements are read and combined, and how a total is written.
struct FloatFold {
  static Vector read(const void* input, int64_t offset, int64_t lanes) {
    return load(static_cast<const float*>(input) + offset, lanes);
  }
  static Vector weight(int64_t /*offset*/, int64_t /*lanes*/) { return splat(0); }
  static Vector start(int64_t /*channel*/, int64_t /*lanes*/) { return splat(0); }
};

struct WeightedSum : FloatFold {
  const float* weights;
  const float* bias;
  Bounds bounds;

  Vector start(int64_t channel, int64_t lanes) const {
    return bias != nullptr ? load(bias + channel, lanes) : splat(0);
  }
  Vector weight(int64_t offset, int64_t lanes) const { return load(weights + offset, lanes); }
  static Vector fold(Vector total, Vector input, Vector weight) { return hn::MulAdd(input, weight, total); }
  void write(Vector total, void* output, int64_t offset, int64_t lanes) const {
    store(clip(total, splat(bounds.low), splat(bounds.high)), static_cast<float*>(output) + offset, lanes);
  }
};

// The input's scale joins each weight as it is loaded, which costs one product for all of the pixels.
struct ByteSum : WeightedSum {
  ByteReader reader;
  float scale;

  Vector read(const void* input, int64_t offset, int64_t lanes) const {
    return reader.read(static_cast<const uint8_t*>(input) + offset, lanes);
  }
  Vector weight(int64_t offset, int64_t lanes) const {
    return hn::Mul(WeightedSum::weight(offset, lanes), splat(scale));
  }
};

struct RequantizedSum : ByteSum {
  ByteWriter writer;
  float reciprocal;

  void write(Vector total, void* output, int64_t offset, int64_t lanes) const {
    writer.write(hn::Mul(total, splat(reciprocal)), static_cast<uint8_t*>(output) + offset, lanes);
  }
};

struct Maximum : FloatFold {
  static Vector start(int64_t /*channel*/, int64_t /*lanes*/) { return splat(-kInfinity); }
  // A NaN in the window is the result.
  static Vector fold(Vector total, Vector input, Vector /*weight*/) {
    return hn::IfThenElse(hn::Or(hn::Gt(input, total), hn::IsNaN(input)), input, total);
  }
  static void write(Vector total, void* output, int64_t offset, int64_t lanes) {
    store(total, static_cast<float*>(output) + offset, lanes);
  }
};

struct ScaledSum : FloatFold {
  float scale;

  static Vector fold(Vector total, Vector input, Vector /*weight*/) { return hn::Add(total, input); }
  void write(Vector total, void* output, int64_t offset, int64_t lanes) const {
    store(hn::Mul(total, splat(scale)), static_cast<float*>(output) + offset, lanes);
  }
};

// The arguments are copies, so that the compiler knows that no store changes them.
template <int kPixels, typename Fold>
HWY_NOINLINE HWY_FLATTEN void fold_pixels(const WindowRun run, const Fold fold, int64_t first) {
  const int64_t origin = run.origin + first * run.step;
  const int64_t output = run.output_offset + first * run.channels;
  for_each_vector(run.channels, [&](int64_t channel, int64_t lanes) {
    Vector totals[kPixels];
    DOPPIO_UNROLL for (Vector& total : totals) total = fold.start(channel, lanes);
    for (const Tap* tap = run.taps; tap != run.taps + run.tap_count; ++tap) {
      const Vector weight = fold.weight(tap->weight + channel, lanes);
      const int64_t input = origin + tap->input + channel;
      DOPPIO_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
        totals[pixel] =
            Fold::fold(totals[pixel], fold.read(run.input, input + pixel * run.step, lanes), weight);
      }
    }
    DOPPIO_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
      fold.write(totals[pixel], run.output, output + pixel * run.channels + channel, lanes);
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
  fold_windows(run, WeightedSum{{}, weights, epilogue.bias, bounds});
  float* output = static_cast<float*>(run.output) + run.output_offset;
  if (bounds.needs_second_pass) activate(epilogue.activation, output, output, run.pixels * run.channels);
}

void quantized_depthwise(const WindowRun& run, const QuantizedDepthwise& convolution) {
  const Bounds bounds(convolution.epilogue.activation);
  const ByteSum sum = {{{}, convolution.weights, convolution.epilogue.bias, bounds},
                       ByteReader(convolution.input),
                       convolution.input.scale};
  if (!convolution.writes_bytes) return fold_windows(run, sum);
  fold_windows(run,
               RequantizedSum{sum, ByteWriter(convolution.output, bounds), 1 / convolution.output.scale});
}

void max_pool(const WindowRun& run) { fold_windows(run, Maximum{}); }

void sum_pool(const WindowRun& run, float scale) { fold_windows(run, ScaledSum{{}, scale}); }

}  // namespace doppio::kernels::DOPPIO_ISA
