// Depthwise convolution.
#include "backends/cuda/convolution.h"

namespace doppio::cuda {
namespace {

// The taps that a kernel takes at a time: as many as leave the fewest idle, and then the most.
int taps_for(int kernel) {
  constexpr int kChoices[] = {7, 5, 3};
  return *std::ranges::min_element(kChoices, {},
                                   [&](int taps) { return ceil_div(kernel, taps) * (taps + 2); });
}

// Empty unless a kernel has strips of such windows.
std::optional<Launch> plan_strips(const Gpu& gpu, const Convolution& convolution,
                                  DepthwiseArguments& arguments) {
  constexpr int64_t kWidestBand = 32;
  const WindowAxis& width = convolution.width;
  if (convolution.groups % kVectorWidth != 0 || width.stride > 2 || width.dilation != 1) return std::nullopt;

  const int64_t quads = convolution.groups / kVectorWidth;
  int64_t band = std::min(quads, kWidestBand);
  while (quads % band != 0) --band;
  if (band < kWidestBand / 4) band = quads;
  const int64_t strips = ceil_div(width.output.value, pixels_in_strip(width.stride));
  arguments.quads_in_band = divisor_of(band);
  arguments.bands = divisor_of(quads / band);
  arguments.pixel_bytes = convolution.groups * static_cast<int64_t>(element_size(convolution.dtype));
  arguments.strips = divisor_of(strips);
  arguments.count =
      static_cast<uint32_t>(convolution.images * convolution.height.output.value * strips * quads);
  return launch_for(
      gpu, text("strips_{}_{}_{}", suffix_of(convolution.dtype), taps_for(width.kernel), width.stride),
      arguments.count);
}

}  // namespace

// Variant 1 is the kernel that it would not guess.
Kernel bind_depthwise(const Target& target, const Binding& binding, const Convolution& convolution) {
  constexpr size_t kWeightInput = 1;
  constexpr int64_t kFewestStripsOnMultiprocessor = 64;
  const int64_t channels = convolution.groups;
  const auto weight =
      convolution.upload(target.gpu, binding, {convolution.taps() * channels, 1, 0, channels});

  DepthwiseArguments planned = {};
  planned.channels = divisor_of(channels);
  planned.height = convolution.height;
  planned.width = convolution.width;
  planned.activation = arguments_of(Activation::read(binding.attributes()));
  const std::optional<Launch> strips = plan_strips(target.gpu, convolution, planned);
  const bool has_strips =
      strips && (planned.count >= kFewestStripsOnMultiprocessor * target.gpu.multiprocessors()) ==
                    (binding.variant() == 0);
  if (!has_strips) planned.count = static_cast<uint32_t>(binding.output().size());
  const Launch launch = overlapping(
      has_strips ? *strips
                 : float_launch_for(target.gpu, "depthwise", convolution.dtype, channels, planned.count));

  const auto run = [launch, planned, weight](const Frame& frame) {
    DepthwiseArguments arguments = planned;
    arguments.input = frame.input(0);
    arguments.weight = weight.get();
    arguments.bias = frame.input(Epilogue::kBias);
    arguments.residual = frame.input(Epilogue::kResidual);
    arguments.output = frame.output();
    CudaStream::of(frame).launch(launch, &arguments);
  };
  return {.name = has_strips ? "depthwise strips" : "depthwise",
          .run = run,
          .captured = inputs_at(kWeightInput),
          .variants = strips ? 2 : 1,
          .is_size_specific = true};
}

}  // namespace doppio::cuda
