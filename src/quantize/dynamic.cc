// x w + bias becomes
//
//   x_q, x_scale, x_zero = DynamicQuantizeLinear(x)
//   Cast(MatMulInteger(x_q, w_q, x_zero, 0)) * (x_scale * w_scale) + bias
#include <map>

#include "core/error.h"
#include "quantize/products.h"

namespace doppio::quantize {
namespace {

using Names = std::vector<std::string>;

Tensor transposed(const Tensor& matrix) {
  const int64_t rows = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  const Tensor result = Tensor::allocate(matrix.dtype(), {columns, rows});
  const std::byte* source = matrix.bytes();
  std::byte* target = result.bytes();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) target[column * rows + row] = *source++;
  }
  return result;
}

class DynamicRewriter {
 public:
  explicit DynamicRewriter(Document& document) : document_(document) {}

  Nodes rewrite() {
    for (const NodeEntry& node : document_.nodes()) {
      // ConvInteger is slower than a float Conv in most runtimes.
      const std::optional<int> axis = node.op == "Conv" ? std::nullopt : channel_axis_of(document_, node);
      if (axis) {
        replace(node, *axis);
      } else {
        nodes_.push_back(node);
      }
    }
    if (weights_.empty()) {
      fail(Fault::kUnsupported,
           "it has no MatMul or Gemm with a float32 weight; to quantise a Conv, give samples");
    }
    return std::move(nodes_);
  }

 private:
  enum Part { kValues, kScale, kZero };

  // Products that share an input share its quantised form too.
  const Names& quantized_input(const std::string& name) {
    Names& parts = inputs_[name];
    if (parts.empty()) {
      for (const char* suffix : {"_quantized", "_scale", "_zero_point"})
        parts.push_back(document_.fresh_name(name + suffix));
      nodes_.push_back({"DynamicQuantizeLinear", {name}, parts});
    }
    return parts;
  }

  const Names& quantized_weight(const std::string& name, int axis) {
    Names& parts = weights_[{name, axis}];
    if (parts.empty()) {
      const QuantizedWeight weight = quantize_weight(document_.constant(name), axis);
      parts = {
          document_.add_constant(name + "_quantized", axis == 0 ? transposed(weight.values) : weight.values),
          document_.add_constant(name + "_scale", Tensor::from(weight.scales)),
          document_.add_constant(name + "_zero_point",
                                 Tensor::zeros(DType::kInt8, {std::ssize(weight.scales)}))};
    }
    return parts;
  }

  void replace(const NodeEntry& node, int axis) {
    const std::string& result = node.outputs[0];
    const auto add = [&](const char* op, Names inputs, const char* suffix, Attributes attributes = {}) {
      nodes_.push_back(
          {op, std::move(inputs), {document_.fresh_name(result + suffix)}, std::move(attributes)});
      return nodes_.back().outputs[0];
    };

    const Names& input = quantized_input(node.input(0));
    const Names& weight = quantized_weight(node.input(1), axis);
    const std::string sums =
        add("MatMulInteger", {input[kValues], weight[kValues], input[kZero], weight[kZero]}, "_sums");
    const std::string floats = add("Cast", {sums}, "_floats", {{"to", static_cast<int>(DType::kFloat32)}});
    const std::string scale = add("Mul", {input[kScale], weight[kScale]}, "_scales");
    const std::string product = add("Mul", {floats, scale}, "_product");
    if (!node.input(2).empty()) add("Add", {product, node.input(2)}, "_biased");
    nodes_.back().outputs = {result};
  }

  Document& document_;
  Nodes nodes_;
  std::map<std::string, Names> inputs_;
  std::map<std::pair<std::string, int>, Names> weights_;
};

}  // namespace

Nodes quantize_dynamically(Document& document) {
  check_opset(document);
  return DynamicRewriter(document).rewrite();
}

}  // namespace doppio::quantize
