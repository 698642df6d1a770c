// Quantised models reach these passes in one form: float operators between DequantizeLinear and
// QuantizeLinear. The other passes fuse and lay out those float operators as usual; a back end with integer
// kernels then absorbs the conversions around them.
#include <cmath>

#include "core/function_ref.h"
#include "graph/operators/fused.h"
#include "graph/passes/fusions.h"

namespace doppio {
namespace {

using namespace pattern;

// The integer kernels divide by a scale, and order the bounds of a clip by it.
bool is_positive_constant(const Value* scale) {
  return scale->scalar() > 0.0 && std::isnormal(static_cast<float>(*scale->scalar()));
}

// Whether a QuantizeLinear or DequantizeLinear is between float32 and bytes, with a float32 scale.
bool converts_bytes(const Node& node) {
  const bool quantizes = node.is("QuantizeLinear");
  const Value* bytes = quantizes ? node.outputs[0] : node.input(0);
  const Value* floats = quantizes ? node.input(0) : node.outputs[0];
  return fused::is_byte(bytes->dtype) && floats->dtype == DType::kFloat32 &&
         node.input(1)->dtype == DType::kFloat32 &&
         (node.input(2) == nullptr || node.input(2)->dtype == bytes->dtype) &&
         node.attributes.integer("block_size", 0) == 0 && node.attributes.integer("precision", 0) <= 1;
}

const Node* dequantized_tensor(const Value* value) {
  const Node* node = made_by(value, "DequantizeLinear");
  return node != nullptr && converts_bytes(*node) && has_one_scale(*node) ? node : nullptr;
}

bool is_all_constant(const Node& node) {
  return std::all_of(node.inputs.begin(), node.inputs.end(),
                     [](const Value* input) { return input == nullptr || input->constant; });
}

// With one scale, or one for each output channel, which are along `axis`.
const Node* dequantized_weight(const Value* value, int axis) {
  const Node* node = made_by(value, "DequantizeLinear");
  if (node == nullptr || !converts_bytes(*node) || !is_all_constant(*node)) return nullptr;
  return has_one_scale(*node) || normalize_axis(node->attributes.integer("axis", 1), value->rank()) == axis
             ? node
             : nullptr;
}

Values absorb_inputs(Builder& builder, const Node& node) {
  const bool is_conv = node.is("doppio.Conv");
  if (!is_conv && !node.is("doppio.Linear")) return {};
  const Node* input = dequantized_tensor(node.input(0));
  const Node* weight =
      dequantized_weight(node.input(1), is_conv || node.attributes.flag("transposed") ? 0 : 1);
  const auto is_float = [](const Value* value) {
    return value == nullptr || value->dtype == DType::kFloat32;
  };
  if (input == nullptr || weight == nullptr || !is_float(node.input(2)) || !is_float(node.input(3)))
    return {};
  return {builder.op(is_conv ? "doppio.QuantizedConv" : "doppio.QuantizedLinear",
                     {input->input(0), weight->input(0), node.input(2), node.input(3), input->input(1),
                      input->input(2), weight->input(1), weight->input(2)},
                     node.attributes)};
}

// Whether a QuantizeLinear with a constant scale would give back the bytes that a DequantizeLinear reads.
bool undoes(const Node& quantize, const Node& dequantize) {
  const auto zero = [](const Node& node) { return node.input(2) != nullptr ? node.input(2)->scalar() : 0.0; };
  return quantize.outputs[0]->dtype == dequantize.input(0)->dtype &&
         quantize.input(1)->scalar() == dequantize.input(1)->scalar() && zero(quantize) &&
         zero(quantize) == zero(dequantize);
}

Values absorb_output(Builder& builder, const Node& node) {
  if (!node.is("QuantizeLinear") || !converts_bytes(node) || !has_one_scale(node) ||
      !is_positive_constant(node.input(1)))
    return {};
  Value* scale = node.input(1);
  Value* zero = node.input(2) != nullptr ? node.input(2) : builder.scalar(0, node.outputs[0]->dtype);

  if (const Node* sum = made_only_for_this(node.input(0), "Add")) {
    const Node* left = dequantized_tensor(sum->input(0));
    const Node* right = dequantized_tensor(sum->input(1));
    if (left == nullptr || right == nullptr) return {};
    return {
        builder.op("doppio.QuantizedAdd", {left->input(0), left->input(1), left->input(2), right->input(0),
                                           right->input(1), right->input(2), scale, zero})};
  }

  if (const Node* pool = made_only_for_this(node.input(0), "doppio.MaxPool")) {
    const Node* input = dequantized_tensor(pool->input(0));
    if (input == nullptr || !undoes(node, *input)) return {};
    return {builder.op(pool->op(), {input->input(0)}, pool->attributes)};
  }

  const Node* product = made_only_for_this(node.input(0), "doppio.QuantizedConv");
  if (product == nullptr) product = made_only_for_this(node.input(0), "doppio.QuantizedLinear");
  if (product == nullptr) return {};
  Values inputs = product->inputs;
  inputs.resize(fused::kOutputScale);
  inputs.insert(inputs.end(), {scale, zero});
  return {builder.op(product->op(), inputs, product->attributes)};
}

// An embedding table stays small: only the rows that are looked up are converted.
Values gather_before_dequantizing(Builder& builder, const Node& node) {
  const Node* table = node.is("Gather") ? dequantized_tensor(node.input(0)) : nullptr;
  if (table == nullptr || !table->input(0)->constant) return {};
  Value* rows = builder.op("Gather", {table->input(0), node.input(1)}, node.attributes);
  return {builder.op("DequantizeLinear", {rows, table->input(1), table->input(2)})};
}

// `value` as a vector, if beside an integer product's result it has one number for each channel. Otherwise
// null.
Value* as_channels(Builder& builder, Value* value, const Node& product) {
  const bool is_conv = product.is("ConvInteger");
  const Value* weight = product.input(1);
  const Dim channels = weight->dim(is_conv ? 0 : 1);
  const int axis = is_conv ? 1 - weight->rank() : -1;
  const int rank = is_conv ? weight->rank() : std::max(product.outputs[0]->rank(), 1);
  const bool suits = value->shape && value->rank() <= rank && channels.is_known() &&
                     value->dim(axis) == channels && doppio::product(*value->shape) == channels;
  return suits ? builder.reshape(value, {channels.value()}) : nullptr;
}

// float(sums) * scale + bias as a float product of dequantised bytes, if `sums` is an integer product. The
// bias is null, or has one number for each output channel.
Value* as_float_product(Builder& builder, const Value* sums, Value* scale, Value* bias) {
  const Node* product = made_only_for_this(sums, "MatMulInteger");
  const bool is_conv = product == nullptr;
  if (is_conv) product = made_only_for_this(sums, "ConvInteger");
  if (product == nullptr) return nullptr;

  Value* weight = product->input(1);
  Value* input_scale = scale;
  Value* weight_scale = builder.scalar(1, DType::kFloat32);
  if (!weight->constant || (!is_conv && weight->rank() != 2) || scale->rank() > std::max(sums->rank(), 1) ||
      (product->input(2) != nullptr && !has_one_element(product->input(2)))) {
    return nullptr;
  }
  const Dim columns = weight->dim(is_conv ? 0 : 1);
  if (const Node* scales = made_by(scale, "Mul"); scales != nullptr && !has_one_element(scale)) {
    const size_t fixed = scales->input(0)->constant && !has_one_element(scales->input(0)) ? 0 : 1;
    input_scale = scales->input(1 - fixed);
    weight_scale = as_channels(builder, scales->input(fixed), *product);
  }
  Value* weight_zero = product->input(3) != nullptr ? product->input(3) : builder.scalar(0, weight->dtype);
  weight_scale = per_channel(builder, weight_scale, builder.scalar(0, DType::kFloat32), columns);
  weight_zero = per_channel(builder, weight_zero, weight, columns);
  if (!has_one_element(input_scale) || weight_scale == nullptr || weight_zero == nullptr) return nullptr;

  Value* input = builder.op("DequantizeLinear", {product->input(0), input_scale, product->input(2)});
  weight = builder.op("DequantizeLinear", {weight, weight_scale, weight_zero}, {{"axis", is_conv ? 0 : 1}});
  if (bias != nullptr)
    bias = builder.op("Mul", {bias, builder.op("Mul", {builder.reshape(input_scale, {}), weight_scale})});
  return builder.op(is_conv ? "Conv" : "doppio.Linear", {input, weight, bias}, product->attributes);
}

// Tries `lift` on each operand of a float32 Mul that is a cast, with what it casts and the other operand.
Values lift_scaled_cast(const Node& node, FunctionRef<Value*(const Value* integers, Value* scale)> lift) {
  for (size_t side = 0; node.is("Mul") && node.outputs[0]->dtype == DType::kFloat32 && side < 2; ++side) {
    const Node* cast = made_only_for_this(node.input(side), "Cast");
    if (Value* lifted = cast != nullptr ? lift(cast->input(0), node.input(1 - side)) : nullptr)
      return {lifted};
  }
  return {};
}

}  // namespace

// Dynamic quantisation writes float(integer product) * (input scale * weight scale).
Values fusions::lift_integer_product(Builder& builder, const Node& node) {
  return lift_scaled_cast(
      node, [&](const Value* sums, Value* scale) { return as_float_product(builder, sums, scale, nullptr); });
}

// Older quantisers add the bias before the cast, as integers that they compute on each run.
Values fusions::lift_integer_bias(Builder& builder, const Node& node) {
  return lift_scaled_cast(node, [&](const Value* integers, Value* scale) -> Value* {
    const Node* sum = made_only_for_this(integers, "Add");
    for (size_t side = 0; sum != nullptr && side < 2; ++side) {
      const Node* product = sum->input(side)->producer;
      if (product == nullptr || !is_one_of(*product, {"ConvInteger", "MatMulInteger"})) continue;
      if (Value* bias = as_channels(builder, sum->input(1 - side), *product))
        return as_float_product(builder, sum->input(side), scale, builder.cast(bias, DType::kFloat32));
    }
    return nullptr;
  });
}

// The largest of some bytes is the largest of them as floats, and the float operator can be channels-last.
Values fusions::lift_integer_pool(Builder& builder, const Node& node) {
  if (!node.is("MaxPool") || node.outputs.size() != 1 || !fused::is_byte(node.input(0)->dtype)) return {};
  Value* one = builder.scalar(1, DType::kFloat32);
  Value* pooled =
      builder.op("MaxPool", {builder.op("DequantizeLinear", {node.input(0), one})}, node.attributes);
  return {builder.op("QuantizeLinear", {pooled, one, builder.scalar(0, node.input(0)->dtype)})};
}

void fuse_quantized(Graph& graph, const Folding& folding) {
  const Rule rules[] = {absorb_inputs, absorb_output};
  rewrite(graph, folding, rules);
}

void dequantize_weights(Graph& graph, const Folding& folding) {
  const Rule fold = [&](Builder& builder, const Node& node) -> Values {
    if (!node.is("DequantizeLinear") || !is_all_constant(node)) return {};
    Tensors inputs;
    for (const Value* input : node.inputs) inputs.push_back(input != nullptr ? input->constant : Tensor());
    return {builder.constant(folding.evaluate(node, inputs).front())};
  };
  for (const Rule& rule : {Rule(gather_before_dequantizing), fold}) rewrite(graph, folding, {&rule, 1});
}

}  // namespace doppio
