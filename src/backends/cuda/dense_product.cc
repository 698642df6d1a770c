#include "backends/cuda/dense_product.h"

#include <cstring>

#include "kernels/cuda/dense_arguments.h"

namespace doppio::cuda {
namespace {

constexpr size_t kDenseWeight = 1;
constexpr int kTileWidths[] = {128, 64};
constexpr int64_t kNumberBytes = sizeof(uint16_t);
constexpr int64_t kNumbersInPart = kPartBytes / kNumberBytes;

std::string dense_kernel(DType dtype, int columns) { return text("dense_{}_{}", suffix_of(dtype), columns); }

// As a map of windows has it: how far the last window's corner is past the image's last pixel.
int overhang_of(const WindowAxis& axis) { return axis.pad_end - (axis.kernel - 1) * axis.dilation; }

bool fits_a_map(const WindowAxis& axis) {
  constexpr int kMostReach = 127;
  constexpr int kMostStride = 8;
  return axis.pad_begin >= 0 && axis.pad_end >= 0 && axis.stride <= kMostStride &&
         std::max({axis.pad_begin, axis.pad_end, (axis.kernel - 1) * axis.dilation}) <= kMostReach &&
         axis.input + axis.pad_begin + overhang_of(axis) > 0;
}

bool is_possible(const Gpu& gpu, const Binding& binding, const Convolution& convolution) {
  // The driver makes faulty maps of smaller tensors.
  constexpr size_t kLeastInputBytes = size_t{128} << 10;
  return convolution.groups == 1 && convolution.group_inputs % kNumbersInPart == 0 &&
         convolution.group_outputs % kNumbersInPart == 0 && binding.input(kDenseWeight).constant &&
         Epilogue::has_plain_residual(binding) && binding.input(0).byte_count() >= kLeastInputBytes &&
         fits_a_map(convolution.height) && fits_a_map(convolution.width) &&
         gpu.find(dense_kernel(convolution.dtype, kTileWidths[0])) != nullptr;
}

int64_t tiles_of(const Convolution& convolution, int columns) {
  return ceil_div(convolution.output_pixels(), kDenseRows) * ceil_div(convolution.outputs(), columns);
}

// The libraries multiply a little faster, which outweighs a pass over the result if the product is deep.
bool is_best_guess(const Gpu& gpu, const Binding& binding, const Convolution& convolution) {
  constexpr int64_t kMostDepth = 2048;
  return !Epilogue::of(binding).has_library_activation() &&
         convolution.taps() * convolution.inputs() <= kMostDepth &&
         (convolution.taps() == 1 || convolution.inputs() >= kDenseStep / 2) &&
         tiles_of(convolution, kTileWidths[1]) >= gpu.multiprocessors();
}

std::shared_ptr<const void> upload_lines(const Gpu& gpu, const Binding& binding,
                                         const Convolution& convolution, const Packing& stored, int columns) {
  const std::string layout =
      text("{} lines {} {} {}", gpu.name(), columns, stored.output_stride, stored.input_stride);
  return binding.pack<void>(kDenseWeight, layout, [&]() -> std::shared_ptr<const void> {
    const int64_t steps_in_tap = ceil_div(convolution.inputs(), kDenseStep);
    const int64_t steps = convolution.taps() * steps_in_tap;
    const Tensor packed = Tensor::zeros(
        DType::kUint8, {ceil_div(convolution.outputs(), columns) * steps, int64_t{columns} * kLineBytes});
    const std::byte* source = binding.input(kDenseWeight).constant.bytes();
    binding.threads().for_each(packed.shape()[0], [&](int64_t stage, int) {
      const int64_t first_input = stage % steps_in_tap * kDenseStep;
      const auto count = static_cast<int>(std::min<int64_t>(kDenseStep, convolution.inputs() - first_input));
      std::byte* lines = packed.bytes() + stage * packed.shape()[1];
      for (int line = 0; line < columns; ++line) {
        const int64_t output = stage / steps * columns + column_of_line(line);
        const int64_t first = output * stored.output_stride + first_input * stored.input_stride +
                              stage % steps / steps_in_tap * stored.tap_stride;
        for (int input = 0; output < convolution.outputs() && input < count; ++input) {
          std::memcpy(
              lines + swizzled(line, input / int{kNumbersInPart}) + input % kNumbersInPart * kNumberBytes,
              source + (first + input * stored.input_stride) * kNumberBytes, kNumberBytes);
        }
      }
    });
    return gpu.upload(packed);
  });
}

// What lies outside the input reads as zeros.
CUtensorMap map_of(const void* input, const Convolution& convolution) {
  const WindowAxis& height = convolution.height;
  const WindowAxis& width = convolution.width;
  const auto channels = static_cast<cuuint64_t>(convolution.inputs());
  const cuuint64_t pitches[] = {channels * kNumberBytes, channels * kNumberBytes * width.input,
                                channels * kNumberBytes * width.input * height.input};
  const cuuint32_t strides[] = {1, static_cast<cuuint32_t>(width.stride),
                                static_cast<cuuint32_t>(height.stride), 1};
  void* address = const_cast<void*>(input);
  CUtensorMap map;
  if (convolution.is_pointwise()) {
    const cuuint64_t sizes[] = {channels, static_cast<cuuint64_t>(convolution.output_pixels())};
    const cuuint32_t box[] = {kDenseStep, kDenseRows};
    check(driver().cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, std::size(sizes), address,
                                          sizes, pitches, box, strides, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                          CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "describe a matrix");
    return map;
  }
  const cuuint64_t sizes[] = {channels, static_cast<cuuint64_t>(width.input),
                              static_cast<cuuint64_t>(height.input),
                              static_cast<cuuint64_t>(convolution.images)};
  const int first_corner[] = {-width.pad_begin, -height.pad_begin};
  const int last_corner[] = {overhang_of(width), overhang_of(height)};
  check(
      driver().cuTensorMapEncodeIm2col(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, std::size(sizes), address, sizes,
                                       pitches, first_corner, last_corner, kDenseStep, kDenseRows, strides,
                                       CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                       CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "describe an image's windows");
  return map;
}

Kernel bind_dense(const Gpu& gpu, const Binding& binding, const Convolution& convolution,
                  const Packing& stored, int columns) {
  const int64_t steps_in_tap = ceil_div(convolution.inputs(), kDenseStep);
  DenseArguments planned = {};
  planned.rows = static_cast<int>(convolution.output_pixels());
  planned.columns = static_cast<int>(convolution.outputs());
  planned.tiles = static_cast<int>(tiles_of(convolution, columns));
  planned.steps = static_cast<int>(convolution.taps() * steps_in_tap);
  planned.column_tiles = divisor_of(ceil_div(planned.columns, columns));
  planned.steps_in_tap = divisor_of(steps_in_tap);
  planned.kernel_width = divisor_of(convolution.width.kernel);
  planned.height = convolution.height;
  planned.width = convolution.width;
  planned.has_windows = !convolution.is_pointwise();
  planned.activation = arguments_of(Activation::read(binding.attributes()));

  Launch launch = overlapping_launch(gpu, dense_kernel(convolution.dtype, columns),
                                     std::min(planned.tiles, gpu.multiprocessors()), kDenseThreads);
  launch.shared_bytes = size_t{1} * dense_stages(columns) * dense_stage_bytes(columns);
  allow_shared_bytes(launch, launch.shared_bytes);

  const auto run = [=,
                    weights = upload_lines(gpu, binding, convolution, stored, columns)](const Frame& frame) {
    DenseArguments arguments = planned;
    const CUtensorMap map = map_of(frame.input(0), convolution);
    static_assert(sizeof map == sizeof arguments.input);
    std::memcpy(arguments.input, &map, sizeof map);
    arguments.weights = static_cast<const uint8_t*>(weights.get());
    arguments.bias = frame.input(Epilogue::kBias);
    arguments.residual = frame.input(Epilogue::kResidual);
    arguments.output = frame.output();
    CudaStream::of(frame).launch(launch, &arguments);
  };
  return {.name = columns == kTileWidths[0] ? "dense" : "dense narrow",
          .run = run,
          .captured = inputs_at(kDenseWeight)};
}

}  // namespace

Kernel bind_dense_or(const Target& target, const Binding& binding, const Convolution& convolution,
                     const Packing& stored, int library_variants,
                     FunctionRef<Kernel(const Binding&)> bind_library) {
  const Gpu& gpu = target.gpu;
  const bool has_ours = is_possible(gpu, binding, convolution);
  const bool guesses_ours = has_ours && is_best_guess(gpu, binding, convolution);
  if (!guesses_ours && Epilogue::of(binding).is_best_apart()) return {};

  int variant = binding.variant();
  if (guesses_ours) {
    const bool is_narrow = convolution.outputs() <= kTileWidths[1] ||
                           tiles_of(convolution, kTileWidths[0]) < gpu.multiprocessors();
    const int guess = library_variants + (is_narrow ? 1 : 0);
    variant = variant == 0 ? guess : variant == guess ? 0 : variant;
  }
  const int variants = library_variants + (has_ours ? int{std::size(kTileWidths)} : 0);
  if (variant >= variants) return {};
  Kernel kernel = variant < library_variants ? bind_library(binding.as_variant(variant))
                                             : bind_dense(gpu, binding, convolution, stored,
                                                          kTileWidths[variant - library_variants]);
  kernel.variants = kernel ? variants : 1;
  kernel.is_size_specific = true;
  return kernel;
}

}  // namespace doppio::cuda
