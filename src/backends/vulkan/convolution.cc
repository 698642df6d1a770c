// doppio.Conv with constant weights, over one or two axes. The generator takes the others.
#include "backends/vulkan/bindings.h"
#include "backends/vulkan/product.h"
#include "graph/operators/fused.h"

namespace doppio::vulkan {
namespace {

// A position is a sum of a few of these terms, in 32 bits.
bool is_modest(const Window& window) {
  constexpr double kMostReach = INT32_MAX / 8.0;
  for (size_t axis = 0; axis < 2; ++axis) {
    const auto at = [axis](const Integers& list) { return std::abs(static_cast<double>(list[axis])); };
    if (at(window.pads_begin) + at(window.kernel) * at(window.dilations) +
            at(window.output) * at(window.strides) >
        kMostReach)
      return false;
  }
  return true;
}

Kernel bind_depthwise(const Target& target, const Binding& binding, const Window& window,
                      const Epilogue& epilogue) {
  const Tensor& weight = binding.input(fused::kWeight).constant;
  const int64_t channels = epilogue.pitch;
  const int64_t taps = element_count(window.kernel);
  const auto fill = [&, bytes = element_size(epilogue.dtype)](std::byte* by_taps) {
    for (int64_t index = 0; index < weight.size(); ++index)
      std::copy_n(weight.bytes() + index * bytes, bytes,
                  by_taps + (index % taps * channels + index / taps) * bytes);
  };
  const auto packed = binding.pack<void>(fused::kWeight, "taps on " + target.gpu.name(), [&] {
    return target.gpu.allocate_filled(weight.byte_count(), fill);
  });

  Shader shader("depthwise", kUsualThreads);
  shader.pointer("left", Pointer::input(binding, 0))
      .pointer("right", Pointer::held(packed))
      .define("KERNEL_WIDTH", window.kernel[1])
      .number("kernel_height", window.kernel[0])
      .number("count", binding.output().size())
      .divisor("channels", channels);
  pass_window(shader, window);
  epilogue.pass(shader, channels, epilogue.unit(channels));
  Launches launches(target);
  launches.add_for_each(shader, binding.output().size() / epilogue.unit(channels),
                        16 * static_cast<double>(taps));
  return std::move(launches).finish("depthwise", inputs_at(fused::kWeight));
}

}  // namespace

Kernel bind_convolution(const Target& target, const Binding& binding) {
  constexpr int64_t kWidestUnrolled = 64;
  const Operand& input = binding.input(0);
  const Operand& weight = binding.input(fused::kWeight);
  if (!weight.constant || weight.rank() > 4 || weight.size() == 0 || input.size() == 0) return {};
  const Integers kernel(weight.shape.begin() + 2, weight.shape.end());
  const Window window =
      resolve_window(binding.attributes(), std::span(input.shape).subspan(1, kernel.size()), kernel)
          .with_rank(2);
  const int64_t rows = input.shape[0] * element_count(window.output);
  const std::optional<Epilogue> epilogue = Epilogue::of(binding, rows * weight.shape[0]);
  if (!epilogue || !is_modest(window)) return {};

  const int64_t groups = binding.attributes().integer("group", 1);
  const int64_t columns = weight.shape[0] / groups;
  const int64_t channels = weight.shape[1];
  if (columns == 1 && channels == 1 && window.kernel[1] <= kWidestUnrolled)
    return bind_depthwise(target, binding, window, *epilogue);

  const int64_t taps = element_count(window.kernel);
  Product product = {
      rows, columns, taps * channels, input.dtype, *epilogue, Pointer::input(binding, 0), input.shape.back()};
  const Integers ones = {1, 1};
  if (taps > 1 || window.strides != ones || window.input != window.output ||
      window.pads_begin != Integers{0, 0}) {
    product.window = window;
    product.channels = channels;
  }
  product.batch.count = groups;
  pack_right(target, binding, fused::kWeight, true, taps, product);
  if (groups > 1) product.batch = {groups, channels, columns * product.right_pitch, columns};
  return bind_product(target, binding, product, inputs_at(fused::kWeight));
}

}  // namespace doppio::vulkan
