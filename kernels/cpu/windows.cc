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
template <typename Reader>
struct ByteSum : WeightedSum {
  Reader reader;
  float scale;

  Vector read(const void* input, int64_t offset, int64_t lanes) const {
    return reader.read(static_cast<const uint8_t*>(input) + offset, lanes);
  }
  Vector weight(int64_t offset, int64_t lanes) const {
    return hn::Mul(WeightedSum::weight(offset, lanes), splat(scale));
  }
};

// Its totals count the output's steps, so its scale is already divided by the output's.
template <typename Reader>
struct RequantizedSum : ByteSum<Reader> {
  ByteWriter writer;
  float reciprocal;

  Vector start(int64_t channel, int64_t lanes) const {
    return hn::Mul(WeightedSum::start(channel, lanes), splat(reciprocal));
  }
  void write(Vector total, void* output, int64_t offset, int64_t lanes) const {
    writer.write(total, static_cast<uint8_t*>(output) + offset, lanes);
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

// With a stride of 1, taps come in groups that are one window apart, so the elements that one pixel reads
// with the group's second tap are those that its neighbour reads with the first. Each is then read only once.
bool has_groups(const WindowRun& run, int64_t group_taps) {
  if (run.tap_count % group_taps != 0) return false;
  for (const Tap* group = run.taps; group != run.taps + run.tap_count; group += group_taps) {
    for (int64_t tap = 1; tap < group_taps; ++tap) {
      if (group[tap].input - group[tap - 1].input != run.step) return false;
    }
  }
  return true;
}

// The arguments are copies, so that the compiler knows that no store changes them.
template <int kPixels, int kTaps, typename Fold>
HWY_NOINLINE HWY_FLATTEN void fold_pixels(const WindowRun run, const Fold fold, int64_t first) {
  const int64_t origin = run.origin + first * run.step;
  const int64_t output = run.output_offset + first * run.channels;
  for_each_vector(run.channels, [&](int64_t channel, int64_t lanes) {
    Vector totals[kPixels];
    DOPPIO_UNROLL for (Vector& total : totals) total = fold.start(channel, lanes);
    for (const Tap* taps = run.taps; taps != run.taps + run.tap_count; taps += kTaps) {
      Vector weights[kTaps];
      DOPPIO_UNROLL for (int tap = 0; tap < kTaps; ++tap) weights[tap] =
          fold.weight(taps[tap].weight + channel, lanes);
      DOPPIO_UNROLL for (int position = 0; position < kPixels + kTaps - 1; ++position) {
        const Vector input =
            fold.read(run.input, origin + taps->input + channel + position * run.step, lanes);
        DOPPIO_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
          const int pixel = position - tap;
          if (pixel >= 0 && pixel < kPixels) totals[pixel] = Fold::fold(totals[pixel], input, weights[tap]);
        }
      }
    }
    DOPPIO_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
      fold.write(totals[pixel], run.output, output + pixel * run.channels + channel, lanes);
    }
  });
}

// The last block overlaps its neighbour, which costs less than a few single pixels.
template <int kPixels, int kTaps, typename Fold>
void fold_blocks(const WindowRun& run, const Fold& fold) {
  for (int64_t pixel = 0; pixel < run.pixels; pixel += kPixels) {
    fold_pixels<kPixels, kTaps>(run, fold, smaller(pixel, run.pixels - kPixels));
  }
}

template <typename Fold>
void fold_windows(const WindowRun& run, const Fold& fold) {
  constexpr int kBlock = 6;
  if (run.pixels < kBlock - 1) return fold_blocks<1, 1>(run, fold);
  if (run.pixels == kBlock - 1) return fold_blocks<kBlock - 1, 1>(run, fold);
  if (has_groups(run, 3)) return fold_blocks<kBlock, 3>(run, fold);
  fold_blocks<kBlock, 1>(run, fold);
}

// At the edges each pixel has taps of its own, so its independent sums are several vectors of channels.
constexpr int kEdgeVectors = 4;

HWY_FLATTEN void sum_edge(const WindowRun run, const WeightedSum fold) {
  constexpr int64_t kChannels = kEdgeVectors * kLanes;
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    for (int64_t next = 0; next < run.channels; next += kChannels) {
      const int64_t first = smaller(next, run.channels - kChannels);
      Vector totals[kEdgeVectors];
      DOPPIO_UNROLL for (int vector = 0; vector < kEdgeVectors; ++vector) {
        totals[vector] = fold.start(first + vector * kLanes, kLanes);
      }
      for (const Tap* tap = run.taps; tap != run.taps + run.tap_count; ++tap) {
        const float* input =
            static_cast<const float*>(run.input) + (run.origin + pixel * run.step + tap->input + first);
        const float* weights = fold.weights + tap->weight + first;
        DOPPIO_UNROLL for (int vector = 0; vector < kEdgeVectors; ++vector) {
          totals[vector] =
              hn::MulAdd(load(input + vector * kLanes), load(weights + vector * kLanes), totals[vector]);
        }
      }
      DOPPIO_UNROLL for (int vector = 0; vector < kEdgeVectors; ++vector) {
        fold.write(totals[vector], run.output,
                   run.output_offset + pixel * run.channels + first + vector * kLanes, kLanes);
      }
    }
  }
}

// Float convolutions are worth more cases than the others: they also have wide windows, with wide edges.
void sum_windows(const WindowRun& run, const WeightedSum& fold) {
  constexpr int kBlock = 5;
  if (run.pixels < kBlock && run.channels >= kEdgeVectors * kLanes) return sum_edge(run, fold);
  if (run.pixels >= kBlock && has_groups(run, 7)) return fold_blocks<kBlock, 7>(run, fold);
  if (run.pixels >= kBlock && has_groups(run, 5)) return fold_blocks<kBlock, 5>(run, fold);
  fold_windows(run, fold);
}

}  // namespace

void depthwise(const WindowRun& run, const float* weights, const Epilogue& epilogue) {
  const Bounds bounds(epilogue.activation);
  sum_windows(run, WeightedSum{{}, weights, epilogue.bias, bounds});
  float* output = static_cast<float*>(run.output) + run.output_offset;
  if (bounds.needs_second_pass) activate(epilogue.activation, output, output, run.pixels * run.channels);
}

void quantized_depthwise(const WindowRun& run, const QuantizedDepthwise& convolution) {
  const Bounds bounds(convolution.epilogue.activation);
  const WeightedSum sum = {{}, convolution.weights, convolution.epilogue.bias, bounds};
  const Quantization& input = convolution.input;
  if (!convolution.writes_bytes)
    return fold_windows(run, ByteSum<ByteReader>{sum, ByteReader(input), input.scale});

  const float reciprocal = 1 / convolution.output.scale;
  with_reader(input, [&]<typename Reader>(Reader reader) {
    fold_windows(run, RequantizedSum<Reader>{{sum, reader, input.scale * reciprocal},
                                             ByteWriter(convolution.output, bounds),
                                             reciprocal});
  });
}

void max_pool(const WindowRun& run) { fold_windows(run, Maximum{}); }

HWY_FLATTEN void max_pool_bytes(const WindowRun& given, uint8_t flip) {
  constexpr int64_t kCount = kLanes < 4 ? 16 : 4 * kLanes;
  using Bytes = uint8_t __attribute__((vector_size(kCount)));
  const WindowRun run = given;
  const auto fold = [&](const uint8_t* input, int64_t origin, uint8_t* output, int64_t count) {
    Bytes largest = {};
    for (const Tap* tap = run.taps; tap != run.taps + run.tap_count; ++tap) {
      Bytes bytes = {};
      __builtin_memcpy(&bytes, input + (origin + tap->input), count);
      bytes ^= flip;
      largest = bytes > largest ? bytes : largest;
    }
    largest ^= flip;
    __builtin_memcpy(output, &largest, count);
  };
  const auto* input = static_cast<const uint8_t*>(run.input);
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    uint8_t* output = static_cast<uint8_t*>(run.output) + run.output_offset + pixel * run.channels;
    const int64_t origin = run.origin + pixel * run.step;
    if (run.channels < kCount) fold(input, origin, output, run.channels);
    for (int64_t next = 0; run.channels >= kCount && next < run.channels; next += kCount) {
      const int64_t first = smaller(next, run.channels - kCount);
      fold(input, origin + first, output + first, kCount);
    }
  }
}

void sum_pool(const WindowRun& run, float scale) { fold_windows(run, ScaledSum{{}, scale}); }

}  // namespace doppio::kernels::DOPPIO_ISA
