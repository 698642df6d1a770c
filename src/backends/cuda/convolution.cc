// doppio.Conv: chooses between our kernels, cuDNN, and a matrix product.
#include "backends/cuda/convolution.h"

#include <cstring>
#include <numeric>

#include "backends/cuda/dense_product.h"
#include "backends/cuda/gemm.h"

namespace doppio::cuda {
namespace {

constexpr size_t kWeight = 1;
constexpr int64_t kScratchAlignment = 256;

// Tensor cores want rows of a multiple of this many elements.
constexpr int64_t kRowMultiple = 8;

template <size_t kBytes>
void repack(const std::byte* source, std::byte* target, const Convolution& convolution,
            const Packing& packing) {
  for (int64_t output = 0; output < convolution.outputs(); ++output) {
    for (int64_t input = 0; input < convolution.group_inputs; ++input) {
      std::byte* first = target + (output * packing.output_stride + input * packing.input_stride) * kBytes;
      for (int64_t tap = 0; tap < convolution.taps(); ++tap, source += kBytes) {
        std::memcpy(first + tap * packing.tap_stride * kBytes, source, kBytes);
      }
    }
  }
}

bool suits_cudnn(const Target& target, const Convolution& convolution) {
  if (convolution.groups > 1) return true;
  // A pointwise convolution is a product already, and cuDNN is slow on an image's three channels.
  if (convolution.is_pointwise() || convolution.inputs() < kRowMultiple) return false;
  if (convolution.dtype != DType::kFloat32 || target.allows_tf32) return true;

  // Without tensor cores, cuDNN does not split a long sum between blocks, so a small image idles the GPU.
  constexpr int64_t kMostUnfolded = int64_t{4} << 20;
  return convolution.output_pixels() > kMostUnfolded / (convolution.taps() * convolution.inputs());
}

// Writes the input's windows as rows of `row` elements.
struct Unfolding {
  Launch launch = {};
  UnfoldArguments arguments = {};
  int64_t bytes = 0;
};

Unfolding plan_unfolding(const Gpu& gpu, const Convolution& convolution, int64_t row) {
  const auto element_bytes = static_cast<int64_t>(element_size(convolution.dtype));
  const int64_t unit = std::gcd(convolution.group_inputs, kWidestUnit / element_bytes);
  const int64_t elements = convolution.output_pixels() * convolution.groups * row;
  const UnfoldArguments arguments = {.input = nullptr,
                                     .output = nullptr,
                                     .count = static_cast<uint32_t>(elements / unit),
                                     .row = divisor_of(row / unit),
                                     .groups = divisor_of(convolution.groups),
                                     .group_channels = divisor_of(convolution.group_inputs / unit),
                                     .kernel_width = divisor_of(convolution.width.kernel),
                                     .height = convolution.height,
                                     .width = convolution.width};
  return {launch_for(gpu, text("unfold_{}", unit * element_bytes), arguments.count), arguments,
          round_up(elements * element_bytes, kScratchAlignment)};
}

// [pixels, row] times [group_outputs, row]^T, with the groups as a batch.
Kernel bind_product(const Target& target, const Binding& binding, const Convolution& convolution,
                    int suggestion) {
  const bool unfolds = !convolution.is_pointwise();
  const int64_t row = round_up(convolution.taps() * convolution.group_inputs, unfolds ? kRowMultiple : 1);
  if (convolution.output_pixels() * convolution.groups > kMaxElements / row) return {};

  Epilogue epilogue = Epilogue::of(binding);
  const auto gemm = Gemm::plan(target,
                               {.dtype = convolution.dtype,
                                .rows = convolution.output_pixels(),
                                .columns = convolution.group_outputs,
                                .depth = row,
                                .batches = convolution.groups,
                                .left = {convolution.groups * row, row},
                                .right = {row, convolution.group_outputs * row},
                                .result = {convolution.outputs(), convolution.group_outputs},
                                .is_right_transposed = true},
                               epilogue, suggestion);
  if (!gemm) return {};

  const auto weight = convolution.upload_rows(target.gpu, binding, row);
  const Unfolding unfolding = unfolds ? plan_unfolding(target.gpu, convolution, row) : Unfolding();
  const auto run = [gemm, weight, unfolding, unfolds](const Frame& frame) {
    CudaStream& stream = CudaStream::of(frame);
    if (unfolds) {
      UnfoldArguments arguments = unfolding.arguments;
      arguments.input = frame.input(0);
      arguments.output = frame.scratch;
      stream.launch(unfolding.launch, &arguments);
    }
    gemm->run(stream, {unfolds ? frame.scratch : frame.input(0), weight.get(), frame.output(),
                       frame.scratch + unfolding.bytes, frame.input(Epilogue::kBias),
                       frame.input(Epilogue::kResidual)});
  };
  return append_epilogue(target, binding, epilogue,
                         {.name = unfolds ? "unfold+cublaslt" : "cublaslt",
                          .run = run,
                          .scratch_bytes = unfolding.bytes + gemm->scratch_bytes(),
                          .captured = inputs_at(kWeight)},
                         gemm->has_float_result());
}

// Variant 0 is a guess. The next are cuBLASLt's suggestions, and then cuDNN's.
constexpr int kFirstCudnnVariant = 1 + Gemm::kSuggestions;
constexpr int kCudnnSuggestions = 10;

Kernel bind_variant(const Target& target, const Binding& binding, const Convolution& convolution) {
  const int variant = binding.variant();
  if (!kHasCudnn && variant >= kFirstCudnnVariant) return {};
  if constexpr (kHasCudnn) {
    if (variant >= kFirstCudnnVariant)
      return bind_cudnn_convolution(target, binding, convolution, variant - kFirstCudnnVariant);
    if (variant == 0 && suits_cudnn(target, convolution)) {
      if (Kernel kernel = bind_cudnn_convolution(target, binding, convolution, 0)) return kernel;
    }
  }
  // Writing the windows of a large image out never pays, and would take gigabytes to find that out.
  constexpr int64_t kMostUnfolded = int64_t{128} << 20;
  if (variant > 0 && !convolution.is_pointwise() &&
      convolution.output_pixels() > kMostUnfolded / (convolution.taps() * convolution.inputs()))
    return {};
  return bind_product(target, binding, convolution, std::max(variant - 1, 0));
}

}  // namespace

std::shared_ptr<const void> Convolution::upload(const Gpu& gpu, const Binding& binding,
                                                const Packing& packing) const {
  const std::string layout =
      text("{} conv {} {} {}", gpu.name(), packing.output_stride, packing.input_stride, packing.tap_stride);
  return binding.pack<void>(kWeight, layout, [&]() -> std::shared_ptr<const void> {
    const Tensor packed = Tensor::zeros(dtype, {packing.size});
    const auto copy = dtype == DType::kFloat32 ? repack<sizeof(float)> : repack<sizeof(uint16_t)>;
    copy(binding.input(kWeight).constant.bytes(), packed.bytes(), *this, packing);
    return gpu.upload(packed);
  });
}

Kernel bind_convolution(const Target& target, const Binding& binding) {
  const Operand& input = binding.input(0);
  const Operand& weight = binding.input(kWeight);
  if (!is_kernel_float(input.dtype) || !binding.is_all(input.dtype) || !weight.constant) return {};
  if (input.size() == 0 || weight.size() == 0 || !Epilogue::has_plain_residual(binding)) return {};

  const auto kernel = std::span(weight.shape).subspan(2);
  const auto axes =
      axes_of(resolve_window(binding.attributes(), std::span(input.shape).subspan(1, kernel.size()), kernel));
  if (!axes) return {};
  const int64_t groups = binding.attributes().integer("group", 1);
  const Convolution convolution = {
      input.dtype, input.shape[0], groups, weight.shape[1], weight.shape[0] / groups, (*axes)[0], (*axes)[1]};
  if (convolution.output_pixels() * convolution.outputs() != binding.output().size()) return {};

  if (convolution.group_inputs == 1 && convolution.group_outputs == 1) {
    return bind_depthwise(target, binding, convolution);
  }
  const Packing stored = {weight.size(), weight.size() / weight.shape[0], convolution.taps(), 1};
  return bind_dense_or(target, binding, convolution, stored, kFirstCudnnVariant + kCudnnSuggestions,
                       [&](const Binding& library) { return bind_variant(target, library, convolution); });
}

}  // namespace doppio::cuda
