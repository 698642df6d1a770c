// The QDQ form. The model stays a float one, with each 8-bit value spelled as a round trip:
//
//   DequantizeLinear(QuantizeLinear(x)), DequantizeLinear(w_q) -> Conv -> QuantizeLinear -> DequantizeLinear
//
// and a runtime fuses each operator with the conversions around it into an integer kernel.
#include <cmath>
#include <map>
#include <set>

#include "core/error.h"
#include "quantize/products.h"

namespace doppio::quantize {
namespace {

constexpr int64_t kFirstOpsetWithAxis = 13;

// What becomes of one node.
struct Decision {
  NodeEntry node;
  std::optional<int> channel_axis = {};  // For a product.
  bool is_dropped = false;

  // The value whose range its result is quantised with; empty if the result stays float.
  std::string range_of = {};
};

// Whether all that `node` does is to clamp to [0, something], which a uint8 of that range does too.
bool clamps_from_zero(const Document& document, const NodeEntry& node) {
  if (node.op == "Relu") return true;
  if (node.op != "Clip") return false;
  const Tensor low = document.constant(node.input(1));
  return low && low.to_floats() == std::vector<float>{0} &&
         (node.input(2).empty() || document.constant(node.input(2)));
}

std::vector<Decision> decide(const Document& document) {
  std::vector<Decision> decisions;
  std::map<std::string, size_t> producers;  // Of the quantised values.
  const auto is_quantized = [&](const std::string& name) { return producers.contains(name); };

  for (const NodeEntry& node : document.nodes()) {
    Decision& decision = decisions.emplace_back(Decision{node, channel_axis_of(document, node)});
    // The model's own results keep their precision.
    if (node.outputs.size() != 1 || document.is_output(node.outputs[0])) continue;
    const std::string& result = node.outputs[0];
    const std::string input = node.input(0);

    if (decision.channel_axis || (node.op == "Add" && is_quantized(input) && is_quantized(node.input(1)))) {
      decision.range_of = result;
      producers[result] = decisions.size() - 1;
    } else if (node.op == "MaxPool" && is_quantized(input)) {
      decision.range_of = decisions[producers[input]].range_of;
      producers[result] = decisions.size() - 1;
    } else if (is_quantized(input) && document.count_readers(input) == 1 &&
               clamps_from_zero(document, node)) {
      Decision& producer = decisions[producers[input]];
      if (producer.node.op == "MaxPool") continue;
      producer.node.outputs = {result};
      producer.range_of = result;
      producers[result] = producers[input];
      decision.is_dropped = true;
    }
  }
  return decisions;
}

// The values whose ranges are needed.
std::vector<std::string> values_to_calibrate(const std::vector<Decision>& decisions) {
  std::set<std::string> names;
  for (const Decision& decision : decisions) {
    if (decision.channel_axis) names.insert(decision.node.input(0));
    if (!decision.range_of.empty()) names.insert(decision.range_of);
  }
  return {names.begin(), names.end()};
}

class CalibratedRewriter {
 public:
  explicit CalibratedRewriter(Document& document) : document_(document) {}

  void set_range(const std::string& name, const Range& range) { ranges_[name] = range; }

  Nodes rewrite(const std::vector<Decision>& decisions) {
    for (const Decision& decision : decisions) {
      if (decision.is_dropped) continue;
      NodeEntry node = decision.node;
      if (decision.channel_axis) quantize_operands(node, *decision.channel_axis);
      if (decision.range_of.empty()) {
        nodes_.push_back(node);
        continue;
      }

      // The round trip takes over the result's name, so that every reader sees it, even one in a subgraph.
      const std::string result = node.outputs[0];
      node.outputs = {document_.fresh_name(result + "_float")};
      nodes_.push_back(node);
      rounded_[result] = round_trip(node.outputs[0], result, ranges_.at(decision.range_of));
    }
    return std::move(nodes_);
  }

 private:
  struct Rounded {
    std::string name;
    float scale;
  };

  Rounded round_trip(const std::string& source, const std::string& result, const Range& range) {
    constexpr double kSteps = 255;
    // For a value that was always zero: a scale of 1 would let through what a dropped Clip held back.
    constexpr double kSmallestScale = 1e-12;
    const auto scale =
        static_cast<float>(std::max((double{range.high} - range.low) / kSteps, kSmallestScale));
    const double zero = std::min(std::nearbyint(-double{range.low} / scale), kSteps);

    const std::string scale_name =
        document_.add_constant(result + "_scale", Tensor::scalar(scale, DType::kFloat32));
    const std::string zero_name =
        document_.add_constant(result + "_zero_point", Tensor::scalar(zero, DType::kUint8));
    const std::string quantized = document_.fresh_name(result + "_quantized");
    nodes_.push_back({"QuantizeLinear", {source, scale_name, zero_name}, {quantized}});
    nodes_.push_back({"DequantizeLinear", {quantized, scale_name, zero_name}, {result}});
    return {result, scale};
  }

  const Rounded& rounded(const std::string& name) {
    if (!rounded_.contains(name))
      rounded_[name] = round_trip(name, document_.fresh_name(name + "_rounded"), ranges_.at(name));
    return rounded_[name];
  }

  std::string dequantized(const std::string& stem, const Tensor& values, const std::vector<float>& scales,
                          std::optional<int> axis) {
    const Shape shape = axis ? Shape{std::ssize(scales)} : Shape();
    nodes_.push_back({"DequantizeLinear",
                      {document_.add_constant(stem + "_quantized", values),
                       document_.add_constant(stem + "_scale", Tensor::from(scales, shape)),
                       document_.add_constant(stem + "_zero_point", Tensor::zeros(values.dtype(), shape))},
                      {document_.fresh_name(stem + "_dequantized")},
                      axis ? Attributes{{"axis", *axis}} : Attributes()});
    return nodes_.back().outputs[0];
  }

  // In the units of the integer sums, if it is a constant for each channel and fits there. Otherwise null.
  static Tensor quantize_bias(const Tensor& bias, const std::vector<float>& scales, int64_t channels) {
    // Half of the range is left for the sums.
    constexpr float kLargest = 1 << 30;
    if (!bias || bias.dtype() != DType::kFloat32 || bias.shape() != Shape{channels}) return {};
    std::vector<int32_t> steps;
    for (const float value : bias.to_floats()) {
      const float quotient = value / scales[steps.size() % scales.size()];
      if (!(std::abs(quotient) < kLargest)) return {};
      steps.push_back(static_cast<int32_t>(std::nearbyint(quotient)));
    }
    return Tensor::from(steps);
  }

  void quantize_operands(NodeEntry& node, int channel_axis) {
    const Rounded input = rounded(node.inputs[0]);
    node.inputs[0] = input.name;

    const bool is_per_channel = document_.opset() >= kFirstOpsetWithAxis;
    const std::optional<int> axis = is_per_channel ? std::optional(channel_axis) : std::nullopt;
    QuantizedWeight weight = quantize_weight(document_.constant(node.inputs[1]), axis);
    node.inputs[1] = dequantized(node.inputs[1], weight.values, weight.scales, axis);

    for (float& scale : weight.scales) scale *= input.scale;
    if (const Tensor bias = quantize_bias(document_.constant(node.input(2)), weight.scales,
                                          weight.values.shape()[channel_axis])) {
      node.inputs[2] =
          dequantized(node.inputs[2], bias, weight.scales, is_per_channel ? std::optional(0) : std::nullopt);
    }
  }

  Document& document_;
  Nodes nodes_;
  std::map<std::string, Range> ranges_;
  std::map<std::string, Rounded> rounded_;
};

}  // namespace

Nodes quantize_calibrated(Document& document, Calibrate calibrate) {
  check_opset(document);
  const std::vector<Decision> decisions = decide(document);
  const std::vector<std::string> names = values_to_calibrate(decisions);
  if (names.empty()) fail(Fault::kUnsupported, "it has no Conv, MatMul or Gemm with a float32 weight");

  const std::vector<Range> ranges = calibrate(names);
  CalibratedRewriter rewriter(document);
  for (size_t index = 0; index < names.size(); ++index) rewriter.set_range(names[index], ranges[index]);
  return rewriter.rewrite(decisions);
}

}  // namespace doppio::quantize
