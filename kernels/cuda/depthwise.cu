// Depthwise convolution over [image, height, width, channel].
#include <type_traits>

#include "activation.cuh"
#include "overlap.cuh"
#include "taps.cuh"

namespace doppio::cuda {

template <typename T, int kWidth>
__device__ inline void activate_for(Vector<float, kWidth>& values, const ActivationArguments& activation) {
  std::is_same_v<T, float> ? activate(values, activation) : activate_quickly(values, activation);
}

// A thread writes one or four neighbouring channels of one pixel.
template <typename T, int kWidth>
__device__ inline void depthwise(const DepthwiseArguments& arguments) {
  await_earlier_kernels();
  admit_next_kernel();
  const uint32_t index = thread_number() * kWidth;
  if (index >= arguments.count) return;
  uint32_t pixel = index;
  const int channel = peel(pixel, arguments.channels);
  const int channels = arguments.channels.value;
  const Corner corner = corner_of(pixel, arguments.height, arguments.width);

  auto result = arguments.bias ? load<T, kWidth>(arguments.bias, channel) : Vector<float, kWidth>{};
  for_each_tap(corner, arguments.height, arguments.width, [&](int tap, int source) {
    const auto values = load<T, kWidth>(arguments.input, source * channels + channel);
    const auto weights = load<T, kWidth>(arguments.weight, tap * channels + channel);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) result.at[lane] += values.at[lane] * weights.at[lane];
  });

  if (arguments.residual) {
    const auto residual = load<T, kWidth>(arguments.residual, index);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) result.at[lane] += residual.at[lane];
  }
  activate_for<T>(result, arguments.activation);
  store<T>(arguments.output, index, result);
}

// A thread writes four channels of a strip of pixels along a row, so that it reads an input or a weight once
// for several of them. It takes kTaps of a window's row at a time. The threads are in the order [image,
// strip, band of channels, row, channel in the band], so those of a block share their rows through the L1
// cache.
template <typename T, int kTaps, int kStride>
class Strip {
 public:
  __device__ explicit Strip(const DepthwiseArguments& arguments) : arguments_(arguments) {
    uint32_t index = thread_number();
    const int near = peel(index, arguments.quads_in_band);
    row_ = peel(index, arguments.height.output);
    channel_ = (peel(index, arguments.bands) * arguments.quads_in_band.value + near) * kVectorWidth;
    column_ = peel(index, arguments.strips) * kPixels;
    image_ = index;
  }

  __device__ __forceinline__ void run() {
    const WindowAxis& height = arguments_.height;
    const auto bias =
        arguments_.bias ? load<T, kVectorWidth>(arguments_.bias, channel_) : Vector<float, kVectorWidth>{};
#pragma unroll
    for (int index = 0; index < kPixels * kVectorWidth; ++index)
      sums_.at[index] = bias.at[index % kVectorWidth];
#pragma unroll 1
    for (int tap_row = 0; tap_row < height.kernel; ++tap_row) {
      const int row = row_ * height.stride - height.pad_begin + tap_row * height.dilation;
      if (!is_inside(row, height)) continue;
#pragma unroll 1
      for (int first = 0; first < arguments_.width.kernel; first += kTaps) add_taps(row, tap_row, first);
    }
    finish();
  }

 private:
  static constexpr int kPixels = pixels_in_strip(kStride);
  static constexpr int kInputs = (kPixels - 1) * kStride + kTaps;
  // As words, or the compiler would give each number a register of its own.
  using Stored = Vector<uint32_t, kVectorWidth * sizeof(T) / sizeof(uint32_t)>;

  __device__ __forceinline__ void add_taps(int row, int tap_row, int first_tap) {
    const WindowAxis& width = arguments_.width;
    const int64_t pitch = arguments_.pixel_bytes;
    const int left = column_ * kStride - width.pad_begin + first_tap;
    const char* source = static_cast<const char*>(arguments_.input) + channel_ * sizeof(T) +
                         int64_t{(image_ * arguments_.height.input + row) * width.input + left} * pitch;
    const char* taps = static_cast<const char*>(arguments_.weight) + channel_ * sizeof(T) +
                       int64_t{tap_row * width.kernel + first_tap} * pitch;
    Stored inputs[kInputs] = {};
    Stored weights[kTaps] = {};
#pragma unroll
    for (uint32_t index = 0; index < kInputs; ++index, source += pitch) {
      if (left + index < static_cast<uint32_t>(width.input))
        inputs[index] = *reinterpret_cast<const Stored*>(source);
    }
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap, taps += pitch) {
      if (tap == 0 || first_tap + tap < width.kernel) weights[tap] = *reinterpret_cast<const Stored*>(taps);
    }
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      // A weight of zero would still spread an infinity.
      if (tap > 0 && first_tap + tap >= width.kernel) break;
#pragma unroll
      for (int index = 0; index < kPixels * kVectorWidth; ++index) {
        const int lane = index % kVectorWidth;
        sums_.at[index] += number_in<T>(inputs[index / kVectorWidth * kStride + tap], lane) *
                           number_in<T>(weights[tap], lane);
      }
    }
  }

  __device__ __forceinline__ void finish() {
    const int channels = arguments_.channels.value;
    const int columns = arguments_.width.output.value;
    const int first =
        ((image_ * arguments_.height.output.value + row_) * columns + column_) * channels + channel_;
    if (arguments_.residual != nullptr) {
#pragma unroll
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        const auto residual =
            load<T, kVectorWidth>(arguments_.residual, first + min(pixel, columns - 1 - column_) * channels);
#pragma unroll
        for (int lane = 0; lane < kVectorWidth; ++lane)
          sums_.at[pixel * kVectorWidth + lane] += residual.at[lane];
      }
    }
    activate_for<T>(sums_, arguments_.activation);
#pragma unroll
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      if (column_ + pixel < columns)
        store<T>(arguments_.output, first + pixel * channels, part_of<kVectorWidth>(sums_, pixel));
    }
  }

  const DepthwiseArguments& arguments_;
  int image_;
  int row_;
  int column_;
  int channel_;
  Vector<float, kPixels * kVectorWidth> sums_;
};

template <typename T, int kTaps, int kStride>
__device__ __forceinline__ void convolve_strip(const DepthwiseArguments& arguments) {
  await_earlier_kernels();
  admit_next_kernel();
  if (thread_number() < arguments.count) Strip<T, kTaps, kStride>(arguments).run();
}

#define DOPPIO_STRIP_KERNEL(type, T, taps, stride)                                         \
  DOPPIO_BOUNDED_KERNEL(strips_##type##_##taps##_##stride, DepthwiseArguments, kBlockSize, \
                        taps == 3 && sizeof(T) == 2 ? 3 : 2, convolve_strip<T, taps, stride>)

#define DOPPIO_STRIP_KERNELS_OF(type, T, taps) \
  DOPPIO_STRIP_KERNEL(type, T, taps, 1) DOPPIO_STRIP_KERNEL(type, T, taps, 2)

#define DOPPIO_STRIP_KERNELS(type, T) \
  DOPPIO_STRIP_KERNELS_OF(type, T, 3) DOPPIO_STRIP_KERNELS_OF(type, T, 5) DOPPIO_STRIP_KERNELS_OF(type, T, 7)

DOPPIO_FLOAT_KERNELS(depthwise, DepthwiseArguments)
DOPPIO_STRIP_KERNELS(f32, float)
DOPPIO_STRIP_KERNELS(f16, __half)
DOPPIO_STRIP_KERNELS(bf16, __nv_bfloat16)

}  // namespace doppio::cuda
