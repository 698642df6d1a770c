// What comes before and after a product with packed weights: the norm and the rounding to float16, and the
// bias, activation, gate and residual.
#pragma once

#include "activation.cuh"
#include "language_arguments.h"
#include "overlap.cuh"

namespace doppio::cuda {

// Four columns of a row, and zeros past its end. A plain row is float32, and a multiple of four long.
template <bool kIsPlain>
__device__ inline Quad load_quad(const void* tensor, Type type, int row_start, int column, int depth) {
  Quad values = {};
  if constexpr (kIsPlain) {
    if (column < depth) values = load<float, kVectorWidth>(tensor, row_start + column);
  } else {
#pragma unroll
    for (int lane = 0; lane < kVectorWidth; ++lane) {
      if (column + lane < depth)
        values.at[lane] = load_floats<1>(tensor, type, row_start + column + lane).at[0];
    }
  }
  return values;
}

// Where RoundedRows has a column, from the start of its token.
__device__ inline int place_of_half(int column, int chunk_stride) {
  const int chunk = column / kTileDepth * kRunsPerRow + column % kRunLength / 8;
  return chunk * chunk_stride + column % kTileDepth / kRunLength * 8 + column % 8;
}

// Some of a thread's quads of a token, which are loaded together.
template <bool kIsPlain>
struct Quads {
  static constexpr int kCount = kIsPlain ? 4 : 1;
  static constexpr int kStride = kProductThreads * kVectorWidth;
  static constexpr int kSpan = kCount * kStride;

  const InputRows& input;
  int first;
  Quad at[kCount];

  __device__ Quads(const InputRows& rows, int token, int start) : input(rows), first(start) {
    fetch(at, input.x, input.type, token * input.depth);
  }

  __device__ int column(int index) const { return first + index * kStride + threadIdx.x * kVectorWidth; }

  // Multiplies them by the norm's weights. Returns the sum of the squares that they had.
  __device__ float weigh() {
    float squares = 0;
    if (input.norm == nullptr) return squares;
    Quad weights[kCount];
    fetch(weights, input.norm, Type::kFloat32, 0);
    for_each([&](int index) {
#pragma unroll
      for (int lane = 0; lane < kVectorWidth; ++lane) {
        squares += at[index].at[lane] * at[index].at[lane];
        at[index].at[lane] *= weights[index].at[lane];
      }
    });
    return squares;
  }

  __device__ float peak() const {
    float largest = 0;
    for_each([&](int index) {
#pragma unroll
      for (const float number : at[index].at) largest = fmaxf(largest, fabsf(number));
    });
    return largest;
  }

  template <typename Put>
  __device__ void write(float gain, const Put& put) {
    for_each([&](int index) {
      transform(at[index], [&](float x) { return x * gain; });
      if (column(index) < input.padded_depth) put(column(0), index * kStride, at[index]);
    });
  }

 private:
  __device__ void fetch(Quad (&target)[kCount], const void* tensor, Type type, int row_start) const {
#pragma unroll
    for (int index = 0; index < kCount; ++index) {
      target[index] = load_quad<kIsPlain>(tensor, type, row_start, column(index), input.depth);
    }
  }

  template <typename Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int index = 0; index < kCount; ++index) {
      if (first + index * kStride >= input.padded_depth) return;
      visit(index);
    }
  }
};

// The power of two that brings `peak` to between 2^14 and 2^15, so that no activation overflows float16.
__device__ inline float gain_for(float peak) {
  constexpr int kFractionBits = 23;
  constexpr int kBias = 127;
  constexpr int kTarget = 14;
  const int exponent = min(max(__float_as_int(peak) >> kFractionBits, kTarget + 2), 2 * kBias);
  return __int_as_float((2 * kBias + kTarget - exponent) << kFractionBits);
}

__device__ inline float norm_factor(const InputRows& input, float squares) {
  return input.norm != nullptr ? rsqrtf(__fdividef(squares, input.depth) + input.epsilon) : 1;
}

// The blocks share the work.
__device__ inline void prefetch_norm(const InputRows& input) {
  const int column = (blockIdx.x % 4 * kProductThreads + threadIdx.x) * 8;
  if (input.norm != nullptr && column < input.depth) prefetch(input.norm + column);
}

__device__ inline bool is_plain(const InputRows& input) {
  return input.type == Type::kFloat32 && input.depth % kVectorWidth == 0;
}

// Writes a token as RoundedRows lays it out.
struct ChunkWriter {
  uint16_t* halves;
  int chunk_stride;

  __device__ void operator()(int column, int further, const Quad& values) const {
    store<__half>(halves, place_of_half(column, chunk_stride) + further / kChunkLength * chunk_stride,
                  values);
  }
};

// A block of kProductThreads scales a token, and returns its factor. The norm's divisor is part of that, so
// it waits until after the product. A warp calls put(column, whole depth tiles further, quad) for a depth
// tile.
template <bool kIsPlain, bool kIsShort = false, typename Put>
__device__ inline float round_token(const InputRows& input, int token, const Put& put) {
  __shared__ float2 partials[kProductWarps];
  using Batch = Quads<kIsPlain>;
  static_assert(!kIsShort || 2 * Batch::kSpan == kLongestShortToken);
  // Two batches stay in registers. Of a longer token, the rest is read twice.
  Batch first(input, token, 0);
  Batch second(input, token, Batch::kSpan);
  const bool has_second = input.padded_depth > Batch::kSpan;
  float squares = first.weigh();
  float peak = first.peak();
  if (has_second) {
    squares += second.weigh();
    peak = fmaxf(peak, second.peak());
  }
#pragma unroll 1
  for (int start = 2 * Batch::kSpan; !kIsShort && start < input.padded_depth; start += Batch::kSpan) {
    Batch batch(input, token, start);
    squares += batch.weigh();
    peak = fmaxf(peak, batch.peak());
  }

  const float2 own = {sum_lanes(squares), max_lanes(peak)};
  if (threadIdx.x % kWarpSize == 0) partials[threadIdx.x / kWarpSize] = own;
  __syncthreads();
  const float2 other = partials[threadIdx.x % kProductWarps];
  squares = sum_lanes<kProductWarps>(other.x);
  const float gain = gain_for(max_lanes<kProductWarps>(other.y));

  first.write(gain, put);
  if (has_second) second.write(gain, put);
#pragma unroll 1
  for (int start = 2 * Batch::kSpan; !kIsShort && start < input.padded_depth; start += Batch::kSpan) {
    Batch batch(input, token, start);
    batch.weigh();
    batch.write(gain, put);
  }
  return __fdividef(norm_factor(input, squares), gain);
}

// Some neighbouring results. It reads what it will add at once, so that it can be made before they are known.
template <int kWidth>
class Result {
 public:
  using Values = Vector<float, kWidth>;

  __device__ void prepare(const Ending& ending, int token, int column) {
    offset_ = token * ending.columns + column;
    if (ending.bias != nullptr) bias_ = load_floats<kWidth>(ending.bias, ending.type, column);
    if (ending.residual != nullptr) residual_ = load<float, kWidth>(ending.residual, offset_);
  }

  // `other` is the second product of a gated pair, or ones. Returns the results.
  __device__ Values write(const Ending& ending, Values values, const Values& other) const {
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) values.at[lane] += bias_.at[lane];
    activate_quickly(values, ending.activation);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      const float value = values.at[lane];
      values.at[lane] = (ending.is_squared ? value * value : value) * other.at[lane] + residual_.at[lane];
    }
    store_floats(ending.output, ending.type, offset_, values);
    return values;
  }

 private:
  int offset_ = 0;
  Values bias_ = {};
  Values residual_ = {};
};

}  // namespace doppio::cuda
