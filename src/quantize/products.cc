#include "quantize/products.h"

#include <cmath>
#include <limits>

#include "core/error.h"

namespace doppio::quantize {

std::optional<int> channel_axis_of(const Document& document, const NodeEntry& node) {
  const bool is_gemm = node.op == "Gemm";
  if ((!is_gemm && node.op != "MatMul" && node.op != "Conv") || node.outputs.size() != 1) return std::nullopt;
  const Attributes& attributes = node.attributes;
  if (is_gemm &&
      (attributes.flag("transA") || attributes.real("alpha", 1) != 1 || attributes.real("beta", 1) != 1)) {
    return std::nullopt;
  }

  const Tensor weight = document.constant(node.input(1));
  if (!weight || weight.dtype() != DType::kFloat32 || weight.size() == 0 ||
      document.constant(node.input(0))) {
    return std::nullopt;
  }
  const std::vector<float> values = weight.to_floats();
  if (!std::all_of(values.begin(), values.end(), [](float value) { return std::isfinite(value); }))
    return std::nullopt;

  if (node.op == "Conv") return weight.rank() > 2 ? std::optional(0) : std::nullopt;
  if (weight.rank() != 2) return std::nullopt;
  return is_gemm && attributes.flag("transB") ? 0 : 1;
}

QuantizedWeight quantize_weight(const Tensor& weight, std::optional<int> axis) {
  constexpr float kLargest = 127;
  const std::vector<float> values = weight.to_floats();
  const int64_t channels = axis ? weight.shape()[*axis] : 1;
  const int64_t run = axis ? element_count(weight.shape(), *axis + 1, weight.rank()) : weight.size();
  const auto for_each_value = [&](auto visit) {
    for (int64_t index = 0; index < weight.size();) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (int64_t step = 0; step < run; ++step) visit(index++, channel);
      }
    }
  };

  std::vector<float> scales(channels);
  for_each_value([&](int64_t index, int64_t channel) {
    scales[channel] = std::max(scales[channel], std::abs(values[index]));
  });
  // Any scale suits a channel of zeros.
  for (float& scale : scales)
    scale = scale / kLargest >= std::numeric_limits<float>::min() ? scale / kLargest : 1;

  const Tensor quantized = Tensor::allocate(DType::kInt8, weight.shape());
  auto* target = quantized.data<int8_t>();
  for_each_value([&](int64_t index, int64_t channel) {
    target[index] = static_cast<int8_t>(std::nearbyint(values[index] / scales[channel]));
  });
  return {quantized, scales};
}

void check_opset(const Document& document) {
  constexpr int64_t kOldest = 11;
  if (document.opset() < kOldest) {
    fail(Fault::kUnsupported, "quantising needs opset {} or newer, but the model has opset {}", kOldest,
         document.opset());
  }
}

}  // namespace doppio::quantize
