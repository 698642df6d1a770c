// Layer norm, RMS norm and softmax. A block of whole warps takes a row, and reads it once for each statistic
// and once for the result; after the first pass it is in the L1 cache. Statistics are always float.
#include "numbers.cuh"

namespace doppio::cuda {

// The mean of function(x) over the row.
template <typename T, int kWidth, typename Function>
__device__ inline float row_mean(const T* row, unsigned length, Function function) {
  float total = 0;
  for (unsigned column = threadIdx.x * kWidth; column < length; column += blockDim.x * kWidth) {
    const auto values = load<T, kWidth>(row, column);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) total += function(values.at[lane]);
  }
  return across_block<false>(total) / static_cast<float>(length);
}

template <typename T, int kWidth>
__device__ inline void norm(const NormArguments& arguments) {
  const unsigned length = arguments.length;
  const T* row = static_cast<const T*>(arguments.input) + blockIdx.x * length;
  T* result = static_cast<T*>(arguments.output) + blockIdx.x * length;

  // The variance is taken about the mean: E[x^2] - E[x]^2 cancels badly when the mean is large.
  const float mean = arguments.centers ? row_mean<T, kWidth>(row, length, [](float x) { return x; }) : 0;
  const float variance = row_mean<T, kWidth>(row, length, [&](float x) { return (x - mean) * (x - mean); });
  const float factor = rsqrtf(variance + arguments.epsilon);

  for (unsigned column = threadIdx.x * kWidth; column < length; column += blockDim.x * kWidth) {
    auto values = load<T, kWidth>(row, column);
    const auto scale = load<T, kWidth>(arguments.scale, column);
    const auto bias = arguments.bias ? load<T, kWidth>(arguments.bias, column) : Vector<float, kWidth>{};
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      values.at[lane] = (values.at[lane] - mean) * factor * scale.at[lane] + bias.at[lane];
    }
    store<T>(result, column, values);
  }
}

// With a width above one, the stride is one.
template <typename T, int kWidth>
__device__ inline void softmax(const SoftmaxArguments& arguments) {
  const unsigned length = arguments.length;
  const unsigned stride = arguments.stride;
  const unsigned start = blockIdx.x / stride * length * stride + blockIdx.x % stride;
  const unsigned first = threadIdx.x * kWidth;
  const unsigned step = blockDim.x * kWidth;

  float peak = -INFINITY;
  for (unsigned column = first; column < length; column += step) {
    const auto values = load<T, kWidth>(arguments.input, start + column * stride);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) peak = fmaxf(peak, values.at[lane]);
  }
  peak = across_block<true>(peak);

  // The peak's own term is 1, and would swallow the small ones that a logarithm near zero is made of.
  float total = 0;
  float peaks = 0;
  for (unsigned column = first; column < length; column += step) {
    const auto values = load<T, kWidth>(arguments.input, start + column * stride);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      const float shifted = values.at[lane] - peak;
      const bool is_apart = arguments.is_log && shifted == 0;
      total += is_apart ? 0 : expf(shifted);
      peaks += is_apart ? 1 : 0;
    }
  }
  total = across_block<false>(total);
  const float correction = arguments.is_log ? log1pf(across_block<false>(peaks) - 1 + total) : 1 / total;

  for (unsigned column = first; column < length; column += step) {
    auto values = load<T, kWidth>(arguments.input, start + column * stride);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      const float shifted = values.at[lane] - peak;
      values.at[lane] = arguments.is_log ? shifted - correction : expf(shifted) * correction;
    }
    store<T>(arguments.output, start + column * stride, values);
  }
}

DOPPIO_FLOAT_KERNELS(norm, NormArguments)
DOPPIO_FLOAT_KERNELS(softmax, SoftmaxArguments)

}  // namespace doppio::cuda
