// doppio's fused operators. Passes create them; each one's expansion is its specification, so a back end
// need only take the cases that it is fast at.
//
// doppio.Linear(x [...,K], weight [K,N], bias [N]?, residual?) = activation(x weight + bias + residual)
//   With "transposed", the weight is [N,K]. The residual broadcasts as in Add.
// doppio.Conv(x [N,spatial...,C], weight [M,C/group,kernel...], bias [M]?, residual?) -> [N,spatial...,M]
//   Conv, with its attributes, on channels-last data; then the residual and the activation as above.
// doppio.PointwiseConv(x [N,H,W,C], weight [M,all the C,1,1], bias?, residual?, scale?, shift?, more of x...)
//   doppio.Conv of concat(x...) scale + shift, and with "rectifies" of that sum's Relu.
// doppio.GatedHalves(x [...,2N]) = x[..., :N] activation(x[..., N:])
//   With "gate_first", the halves change places.
// doppio.MaxPool(x), doppio.AveragePool(x)
//   The ONNX operators on channels-last data.
// doppio.GroupNormalization(x [N,spatial...,C], scale [C], bias [C])
//   The ONNX operator on channels-last data, and then the activation.
// doppio.Unfold(x [N,spatial...,C]) -> [N,windows...,taps x C]
//   Each window of a convolution with this "kernel_shape" as a row, with zeros for its padding.
// doppio.Attention(query, key, value, mask?, summary?) = softmax(scale query key^T + mask) value
//   All have rank 4. "query_perm", "key_perm" and "value_perm" transpose the inputs to
//   [batch,heads,sequence,depth], and "output_perm" transposes the result from that order, so kernels read
//   and write the projections in place. Batch and heads broadcast as in MatMul, and the mask as in Add. With
//   "zero_nan", a probability that would be NaN (in a row that is wholly masked) is zero. The mask may be
//   float32 where the others are narrower. The summary is a hint: the largest magnitude in each of the mask's
//   columns, as float32, so that a kernel need not read those that are zero.
// doppio.QuantizedLinear, doppio.QuantizedConv(x, weight, bias?, residual?, x_scale, x_zero?, weight_scale,
//                                              weight_zero?, y_scale?, y_zero?)
//   The float operator on dequantised x and weight, which are bytes; with y_scale, its result is quantised.
//   The weight and its parameters are constant, and have one scale or one for each output channel.
// doppio.QuantizedAdd(a, a_scale, a_zero?, b, b_scale, b_zero?, y_scale, y_zero)
#include "graph/operators/fused.h"

#include "graph/activation.h"
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"
#include "graph/permutation.h"
#include "graph/window.h"

namespace doppio::operators {
namespace {

void infer_epilogue(Inference& node, Dims result) {
  if (node.has(fused::kBias) && node.input(fused::kBias).shape) {
    unify(node.shape(fused::kBias, 1)[0], result.back(), "the bias's size and the output channels");
  }
  if (node.has(fused::kResidual)) {
    if (node.input(fused::kResidual).shape) node.set_shape(broadcast(result, node.shape(fused::kResidual)));
    return;
  }
  node.set_shape(std::move(result));
}

// Takes one step towards ONNX's operators, so that a back end that lacks only this epilogue, or a residual
// that broadcasts, still gets the product itself.
Values expand_product(Builder& builder, const Node& node, Value* (*bare_product)(Builder&, const Node&)) {
  const Activation activation = Activation::read(node.attributes);
  Value* addend = node.input(fused::kResidual);
  Value* result = nullptr;
  if (addend != nullptr || activation.kind != Activation::Kind::kNone) {
    Attributes attributes = node.attributes;
    Activation().write(attributes);
    Values inputs = node.inputs;
    if (addend != nullptr) inputs[fused::kResidual] = nullptr;
    result = builder.op(node.op(), inputs, attributes);
  } else {
    result = bare_product(builder, node);
    addend = node.input(fused::kBias);
  }
  return {activation.apply(builder, addend != nullptr ? builder.op("Add", {result, addend}) : result)};
}

void infer_linear(Inference& node) {
  const bool transposed = node.attributes().flag("transposed");
  const Dims& weight = node.shape(1, 2);
  Dims result = node.shape(0);
  if (result.empty()) reject("a scalar cannot be multiplied by a matrix");
  unify(result.back(), weight[transposed ? 1 : 0], "the inner dimensions");
  result.back() = weight[transposed ? 0 : 1];
  infer_epilogue(node, std::move(result));
}

Value* multiply(Builder& builder, const Node& node) {
  Value* weight = node.input(1);
  if (node.attributes.flag("transposed")) weight = builder.transpose(weight, {1, 0});
  return builder.op("MatMul", {node.input(0), weight});
}

Values expand_linear(Builder& builder, const Node& node) { return expand_product(builder, node, multiply); }

Dims slide(const Attributes& attributes, Dims shape, std::span<const Dim> kernel) {
  if (kernel.empty() || shape.size() != kernel.size() + 2) {
    reject("a kernel with {} spatial dimensions does not suit an input with {} in all", kernel.size(),
           shape.size());
  }
  const Dims spatial = window_output(attributes, std::span(shape).subspan(1, kernel.size()), kernel);
  std::copy(spatial.begin(), spatial.end(), shape.begin() + 1);
  return shape;
}

void infer_fused_conv(Inference& node) {
  const Dims& weight = node.shape(1);
  if (weight.size() < 3) reject("the weight needs at least 3 dimensions");
  const int64_t groups = node.attributes().integer("group", 1);
  if (groups < 1 || (weight[0].is_known() && weight[0].value() % groups != 0)) {
    reject("{} groups do not divide the output channels", groups);
  }
  Dims result = slide(node.attributes(), node.shape(0), std::span(weight).subspan(2));
  unify(result.back(), weight[1] * groups, "the input's and the weight's channels");
  result.back() = weight[0];
  infer_epilogue(node, std::move(result));
}

void infer_pointwise_conv(Inference& node) {
  const Dims& weight = node.shape(fused::kWeight, 4);
  Dims result = node.shape(0, 4);
  for (size_t index = fused::kMoreParts; index < node.input_count(); ++index) {
    const Dims& part = node.shape(index, 4);
    for (size_t axis = 0; axis < 3; ++axis)
      result[axis] = unify(result[axis], part[axis], "the parts' sizes");
    result[3] = result[3] + part[3];
  }
  for (const size_t index : {fused::kScale, fused::kShift}) {
    if (node.has(index)) result = broadcast(result, node.shape(index));
  }
  unify(result.back(), weight[1], "the input's and the weight's channels");
  unify(weight[2] * weight[3], 1, "the kernel's size and 1");
  result.back() = weight[0];
  infer_epilogue(node, std::move(result));
}

Values expand_pointwise_conv(Builder& builder, const Node& node) {
  Values parts = {node.input(0)};
  for (size_t index = fused::kMoreParts; index < node.inputs.size(); ++index)
    parts.push_back(node.input(index));
  Value* x = parts.size() > 1 ? builder.op("Concat", parts, {{"axis", 3}}) : parts[0];
  if (Value* scale = node.input(fused::kScale)) x = builder.op("Mul", {x, scale});
  if (Value* shift = node.input(fused::kShift)) x = builder.op("Add", {x, shift});
  if (node.attributes.flag("rectifies")) x = builder.op("Relu", {x});
  return {builder.op("doppio.Conv",
                     {x, node.input(fused::kWeight), node.input(fused::kBias), node.input(fused::kResidual)},
                     node.attributes)};
}

void infer_gated_halves(Inference& node) {
  Dims shape = shape_at_least(node, 0, 1);
  const Dim half = shape.back() / 2;
  unify(shape.back(), half * 2, "the last axis and its two halves");
  shape.back() = half;
  node.set_shape(std::move(shape));
}

Values expand_gated_halves(Builder& builder, const Node& node) {
  const Term x(builder, node.input(0));
  const int64_t width = x.size(-1) / 2;
  Term values = x.slice(-1, 0, width);
  Term gates = x.slice(-1, width, 2 * width);
  if (node.attributes.flag("gate_first")) std::swap(values, gates);
  return {values * Activation::read(node.attributes).apply(builder, gates)};
}

void infer_fused_pool(Inference& node) {
  node.set_shape(
      slide(node.attributes(), node.shape(0), to_dims(node.attributes().integers("kernel_shape"))));
}

void infer_unfold(Inference& node) {
  const Dims kernel = to_dims(node.attributes().integers("kernel_shape"));
  Dims result = slide(node.attributes(), node.shape(0), kernel);
  result.back() = result.back() * product(kernel);
  node.set_shape(std::move(result));
}

Values expand_unfold(Builder& builder, const Node& node) {
  Term x(builder, node.input(0));
  const Integers& kernel = node.attributes.integers("kernel_shape");
  const Window window =
      resolve_window(node.attributes, std::span<const int64_t>(x.shape()).subspan(1, kernel.size()), kernel);
  Integers order = {0};
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int position = 2 * axis + 1;
    x = x.op("Pad",
             {x.integers({window.pads_begin[axis], window.pads_end[axis]}), nullptr, x.integers({position})});
    const Term starts = x.positions(window.output[axis]) * x.integer(window.strides[axis]);
    x = x.gather(starts.unsqueeze({1}) + x.positions(kernel[axis]) * x.integer(window.dilations[axis]),
                 position);
    order.insert(order.begin() + axis + 1, position);
    order.push_back(position + 1);
  }
  order.push_back(x->rank() - 1);
  return {x.transpose(order).reshape(shape_of(node.outputs[0]))};
}

// Runs the ONNX operator of the same name on channels-first data.
Value* in_onnx_layout(Builder& builder, const Node& node, Values inputs) {
  const int rank = inputs[0]->rank();
  inputs[0] = builder.transpose(inputs[0], to_channels_first(rank));
  const std::string_view op = node.op().substr(node.op().find('.') + 1);
  return builder.transpose(builder.op(op, std::move(inputs), node.attributes), to_channels_last(rank));
}

Value* convolve(Builder& builder, const Node& node) {
  return in_onnx_layout(builder, node, {node.input(0), node.input(1)});
}

Values expand_conv(Builder& builder, const Node& node) { return expand_product(builder, node, convolve); }

Values expand_pool(Builder& builder, const Node& node) {
  return {in_onnx_layout(builder, node, node.inputs)};
}

void infer_fused_group_norm(Inference& node) {
  const Dims& shape = shape_at_least(node, 0, 3);
  const Dim channels = unify(node.shape(1, 1)[0], node.shape(2, 1)[0], "the sizes of scale and bias");
  unify(channels, shape.back(), "the scale's size and the channels");
  const int64_t groups = positive_attribute(node.attributes(), "num_groups");
  if (differ(channels / groups * groups, channels)) reject("{} groups do not divide the channels", groups);
  same_shape(node);
}

Values expand_fused_group_norm(Builder& builder, const Node& node) {
  return {Activation::read(node.attributes).apply(builder, in_onnx_layout(builder, node, node.inputs))};
}

void infer_attention(Inference& node) {
  const auto arranged = [&](size_t index, const char* permutation) {
    return permute(node.shape(index, 4), node.attributes().integers(permutation));
  };
  const Dims query = arranged(0, "query_perm");
  const Dims key = arranged(1, "key_perm");
  const Dims value = arranged(2, "value_perm");
  unify(query[3], key[3], "the depths of query and key");

  Dims scores = {broadcast(query[0], key[0]), broadcast(query[1], key[1]), query[2], key[2]};
  if (node.has(3)) scores = broadcast(scores, node.shape(3));
  if (scores.size() != 4) reject("the mask has more than 4 dimensions");
  unify(scores[3], value[2], "the lengths of key and value");

  const Dims result = {broadcast(scores[0], value[0]), broadcast(scores[1], value[1]), scores[2], value[3]};
  node.set_shape(permute(result, node.attributes().integers("output_perm")));
}

Values expand_fused_attention(Builder& builder, const Node& node) {
  const Attributes& attributes = node.attributes;
  const DType dtype = node.input(0)->dtype;
  Value* query = builder.transpose(node.input(0), attributes.integers("query_perm"));
  Value* key = builder.transpose(node.input(1), compose(attributes.integers("key_perm"), {0, 1, 3, 2}));
  Value* value = builder.transpose(node.input(2), attributes.integers("value_perm"));

  query = builder.op("Mul", {query, builder.scalar(attributes.real("scale"), dtype)});
  Value* scores = builder.op("MatMul", {query, key});
  // The mask and the softmax are at least float32.
  const DType wide = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
  scores = builder.cast(scores, wide);
  if (node.input(3) != nullptr) scores = builder.op("Add", {scores, builder.cast(node.input(3), wide)});

  Value* weights = builder.cast(builder.op("Softmax", {scores}, {{"axis", -1}}), dtype);
  if (attributes.flag("zero_nan")) {
    weights = builder.op("Where", {builder.op("IsNaN", {weights}), builder.scalar(0, dtype), weights});
  }
  return {builder.transpose(builder.op("MatMul", {weights, value}), attributes.integers("output_perm"))};
}

Value* dequantized_input(Builder& builder, const Node& node, size_t data, size_t scale, int axis = 0) {
  return builder.op("DequantizeLinear", {node.input(data), node.input(scale), node.input(scale + 1)},
                    {{"axis", axis}});
}

template <size_t kZeroPoint>
void type_quantized(Inference& node) {
  node.set_dtype(node.has(kZeroPoint) ? node.dtype(kZeroPoint) : DType::kFloat32);
}

Value* multiply_dequantized(Builder& builder, const Node& node) {
  const bool is_conv = node.is("doppio.QuantizedConv");
  const int axis = is_conv || node.attributes.flag("transposed") ? 0 : 1;
  return builder.op(is_conv ? "doppio.Conv" : "doppio.Linear",
                    {dequantized_input(builder, node, 0, fused::kInputScale),
                     dequantized_input(builder, node, 1, fused::kWeightScale, axis)},
                    node.attributes);
}

Values expand_quantized_product(Builder& builder, const Node& node) {
  if (node.input(fused::kOutputScale) == nullptr) return expand_product(builder, node, multiply_dequantized);
  Value* floats = builder.op(node.op(), {node.inputs.begin(), node.inputs.begin() + fused::kOutputScale},
                             node.attributes);
  return {builder.op("QuantizeLinear",
                     {floats, node.input(fused::kOutputScale), node.input(fused::kOutputScale + 1)})};
}

void infer_quantized_add(Inference& node) { node.set_shape(broadcast(node.shape(0), node.shape(3))); }

Values expand_quantized_add(Builder& builder, const Node& node) {
  Value* sum =
      builder.op("Add", {dequantized_input(builder, node, 0, 1), dequantized_input(builder, node, 3, 4)});
  return {builder.op("QuantizeLinear", {sum, node.input(6), node.input(7)})};
}

constexpr Schema kFusedSchemas[] = {
    {.name = "doppio.Attention",
     .inputs = {3, 5},
     .shapes = infer_attention,
     .expand = expand_fused_attention},
    {.name = "doppio.AveragePool", .shapes = infer_fused_pool, .expand = expand_pool},
    {.name = "doppio.Conv", .inputs = {2, 4}, .shapes = infer_fused_conv, .expand = expand_conv},
    {.name = "doppio.GatedHalves", .shapes = infer_gated_halves, .expand = expand_gated_halves},
    {.name = "doppio.GroupNormalization",
     .inputs = {3},
     .shapes = infer_fused_group_norm,
     .expand = expand_fused_group_norm},
    {.name = "doppio.Linear", .inputs = {2, 4}, .shapes = infer_linear, .expand = expand_linear},
    {.name = "doppio.MaxPool", .shapes = infer_fused_pool, .expand = expand_pool},
    {.name = "doppio.PointwiseConv",
     .inputs = {2, kVariadic},
     .shapes = infer_pointwise_conv,
     .expand = expand_pointwise_conv},
    {.name = "doppio.QuantizedAdd",
     .inputs = {2, 8},
     .types = type_quantized<7>,
     .shapes = infer_quantized_add,
     .expand = expand_quantized_add},
    {.name = "doppio.QuantizedConv",
     .inputs = {2, 10},
     .types = type_quantized<fused::kOutputScale + 1>,
     .shapes = infer_fused_conv,
     .expand = expand_quantized_product},
    {.name = "doppio.QuantizedLinear",
     .inputs = {2, 10},
     .types = type_quantized<fused::kOutputScale + 1>,
     .shapes = infer_linear,
     .expand = expand_quantized_product},
    {.name = "doppio.Unfold", .shapes = infer_unfold, .expand = expand_unfold},
};

}  // namespace

Family fused() { return kFusedSchemas; }

}  // namespace doppio::operators
