// Quantisation. The operators on quantised tensors expand at load to a float operator between
// DequantizeLinear and QuantizeLinear, or to MatMulInteger, so that passes have two forms to recognise.
#include <cmath>

#include "core/function_ref.h"
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"
#include "graph/permutation.h"

namespace doppio::operators {
namespace {

void type_quantize(Inference& node) {
  node.set_dtype(node.has(2) ? node.dtype(2)
                             : dtype_attribute(node.attributes(), "output_dtype", DType::kUint8));
}

void type_dequantize(Inference& node) {
  node.set_dtype(dtype_attribute(node.attributes(), "output_dtype", node.dtype(1)));
}

void infer_quantize(Inference& node) {
  same_shape(node);
  const Dim count = product(node.shape(1));
  if (node.has(2)) unify(count, product(node.shape(2)), "the numbers of scales and zero points");
  const int64_t block_size = node.attributes().integer("block_size", 0);
  if (block_size < 0) reject("block_size is negative");
  if (!differ(count, 1)) return;

  Dims wanted = node.shape(0);
  Dim& length = wanted[normalize_axis(node.attributes().integer("axis", 1), node.rank(0))];
  if (block_size == 0) {
    unify(node.shape(1, 1)[0], length, "the number of scales and the axis");
    return;
  }
  length = (length + (block_size - 1)) / block_size;
  for (int axis = 0; axis < node.rank(0); ++axis) {
    unify(node.shape(1, node.rank(0))[axis], wanted[axis], "the numbers of scales and blocks");
  }
}

// A scale or zero point, in `dtype` and ready to broadcast against the node's first input.
Term spread_parameter(const Term& parameter, DType dtype, const Node& node) {
  const Term values = parameter.cast(dtype);
  if (element_count(values.shape()) == 1) return values.reshape({});
  const Term x = parameter.with(node.input(0));
  const int axis = normalize_axis(node.attributes.integer("axis", 1), x->rank());
  const int64_t block_size = node.attributes.integer("block_size", 0);
  if (block_size == 0) return values.reshape({-1}).unsqueeze(count_up(1, x->rank() - axis));
  return values.reshape(shape_of(node.input(1)))
      .gather(x.positions(x.size(axis)) / x.integer(block_size), axis);
}

Values expand_quantize(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const DType target = node.outputs[0]->dtype;
  const DType natural =
      bit_count(in[1]->dtype) >= 16 && is_floating(in[1]->dtype) ? in[1]->dtype : DType::kFloat32;
  const DType precision = dtype_attribute(node.attributes, "precision", natural);
  Term scaled = (in[0].cast(precision) / spread_parameter(in[1], precision, node)).widened();
  if (is_integer(target)) scaled = scaled.op("Round");
  if (in.has(2)) scaled = scaled + spread_parameter(in[2], scaled->dtype, node);
  if (!is_integer(target)) {
    return {
        scaled.op("Cast", {},
                  {{"to", static_cast<int>(target)}, {"saturate", node.attributes.integer("saturate", 1)}})};
  }
  if (bit_count(target) > 16) scaled = scaled.cast(DType::kFloat64);
  const double levels = std::ldexp(1.0, bit_count(target));
  const double least = is_signed(target) ? -levels / 2 : 0;
  return {scaled.op("Clip", {scaled.scalar(least), scaled.scalar(least + levels - 1)}).cast(target)};
}

Values expand_dequantize(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  Term centred = in[0].cast(DType::kFloat32);
  if (in.has(2)) centred = centred - spread_parameter(in[2], DType::kFloat32, node);
  return {(centred * spread_parameter(in[1], DType::kFloat32, node)).cast(node.outputs[0]->dtype)};
}

void type_dynamic_quantize(Inference& node) {
  node.set_dtype(DType::kUint8, 0);
  node.set_dtype(DType::kUint8, 2);
}

void infer_dynamic_quantize(Inference& node) {
  same_shape(node);
  node.set_shape({}, 1);
  node.set_shape({}, 2);
}

Values expand_dynamic_quantize(Builder& builder, const Node& node) {
  constexpr double kSteps = 255;
  const Term x(builder, node.input(0));
  const Term zero = x.scalar(0);
  const Term least = x.op("ReduceMin", {}, {{"keepdims", 0}}).op("Min", {zero});
  const Term range = x.op("ReduceMax", {}, {{"keepdims", 0}}).op("Max", {zero}) - least;
  const Term scale = range.op("Equal", {zero}).where(x.scalar(1), range / kSteps);
  const Term zero_point = (zero - least).op("QuantizeLinear", {scale});
  return {x.op("QuantizeLinear", {scale, zero_point}), scale, zero_point};
}

// Input `index` less its zero point, as int32. A vector of zero points has `trailing_axes` added.
Term centred_integers(const Terms& in, size_t index, int trailing_axes) {
  if (bit_count(in[index]->dtype) != 8 || !is_integer(in[index]->dtype))
    reject("input {} must be int8 or uint8", index);
  const Term values = in[index].cast(DType::kInt32);
  if (!in.has(index + 2)) return values;
  Term zero_point = in[index + 2].cast(DType::kInt32);
  if (element_count(zero_point.shape()) == 1) return values - zero_point.reshape({});
  if (zero_point->rank() == 1) zero_point = zero_point.unsqueeze(count_up(1, 1 + trailing_axes));
  expect_broadcasts_to(*zero_point->shape, *values->shape, "the zero point");
  return values - zero_point;
}

Values expand_matmul_integer(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  return {centred_integers(in, 0, 1).op("MatMul", {centred_integers(in, 1, 0)})};
}

void infer_conv_integer(Inference& node) {
  expect_one_element(node, 2);
  infer_convolution(node);
}

Values expand_conv_integer(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  return {
      centred_integers(in, 0, 0).op("Conv", {centred_integers(in, 1, in[1]->rank() - 1)}, node.attributes)};
}

// The tensor at input `first`, whose scale and zero point follow it.
Term dequantized(const Terms& in, size_t first, int axis = 1) {
  if (in[first + 1]->rank() > 1) {
    const Term values = in[first].cast_like(in[first + 1]);
    return (in.has(first + 2) ? values - in[first + 2].cast_like(values) : values) * in[first + 1];
  }
  Term zero_point = in[first + 2];
  const bool shares_zero_point = in.has(first + 2) && zero_point->shape && product(*zero_point->shape).is(1);
  if (shares_zero_point && differ(in[first + 1]->dim(0), 1))
    zero_point = zero_point.op("Expand", {in[first + 1].op("Shape")});
  return in[first].op("DequantizeLinear", {in[first + 1], zero_point}, {{"axis", axis}});
}

// With the scale at input `scale` and the zero point after it. Without one, the type is that of input `like`.
Values quantized(const Term& result, const Terms& in, size_t scale, size_t like = 0) {
  if (in.has(scale + 1)) return {result.op("QuantizeLinear", {in[scale], in[scale + 1]})};
  return {result.op("QuantizeLinear", {in[scale], in[like].scalar(0)})};
}

Term dequantized_bias(const Terms& in, size_t bias, size_t first_scale, size_t second_scale) {
  return in[bias].op("DequantizeLinear", {in[first_scale] * in[second_scale]}, {{"axis", -1}});
}

Term on_channels_first(const Term& x, int rank, FunctionRef<Term(const Term&)> apply) {
  if (rank < 3) fail(Fault::kUnsupported, "the input's rank must be known at load, and at least 3");
  return apply(x.transpose(to_channels_first(rank))).transpose(to_channels_last(rank));
}

Values expand_qlinear_conv(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  Value* bias = in.has(8) ? dequantized_bias(in, 8, 1, 4) : in[8];
  const auto convolve = [&](const Term& x) {
    return x.op("Conv", {dequantized(in, 3, 0), bias}, node.attributes);
  };
  if (!node.attributes.flag("channels_last")) return quantized(convolve(dequantized(in, 0)), in, 6);
  return quantized(on_channels_first(dequantized(in, 0), in[3]->rank(), convolve), in, 6);
}

Values expand_channels_last_pool(Builder& builder, const Node& node) {
  const auto rank = static_cast<int>(node.attributes.integers("kernel_shape").size()) + 2;
  return {on_channels_first({builder, node.input(0)}, rank,
                            [&](const Term& x) { return x.op("MaxPool", {}, node.attributes); })};
}

Values expand_wide_integer_product(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const DType sums = is_signed(in[0]->dtype) || is_signed(in[1]->dtype) ? DType::kInt32 : DType::kUint32;
  return {in[0].cast(sums).op("MatMul", {in[1].cast(sums)})};
}

Values expand_qlinear_matmul(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  if (in[1]->dtype == DType::kFloat32)
    return quantized(dequantized(in, 0, -2).op("MatMul", {dequantized(in, 3, -1)}), in, 6);
  const auto in_float = [&](size_t first, int axis) {
    return in[first].op("DequantizeLinear", {in[first + 1].cast(DType::kFloat32), in[first + 2]},
                        {{"axis", axis}});
  };
  return {in_float(0, -2)
              .op("MatMul", {in_float(3, -1)})
              .op("QuantizeLinear", {in[6].cast(DType::kFloat32), in[7]})};
}

Values expand_qgemm(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  Attributes attributes = node.attributes;
  attributes.set({"beta", attributes.real("alpha", 1)});
  Value* bias = in.has(6) ? dequantized_bias(in, 6, 1, 4) : in[6];
  const Term result = dequantized(in, 0).op(
      "Gemm", {dequantized(in, 3, attributes.flag("transB") ? 0 : 1), bias}, attributes);
  return in.has(7) ? quantized(result, in, 7) : Values{result};
}

// "Add" for com.microsoft.QLinearAdd.
std::string_view float_op(const Node& node) {
  return node.op().substr(std::string_view("com.microsoft.QLinear").size());
}

Values expand_qlinear_binary(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  return quantized(dequantized(in, 0).op(float_op(node), {dequantized(in, 3)}), in, 6);
}

Values expand_qlinear_unary(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term x = dequantized(in, 0);
  if (float_op(node) == "Softmax" && node.attributes.integer("opset", 13) < 13) {
    return quantized(
        x.op("doppio.OnMatrix", {}, {{"op", "Softmax"}, {"axis", node.attributes.integer("axis", -1)}}), in,
        3);
  }
  const auto apply = [&](const Term& input) { return input.op(float_op(node), {}, node.attributes); };
  if (!node.attributes.flag("channels_last")) return quantized(apply(x), in, 3);
  const bool has_window = node.attributes.has("kernel_shape");
  const int rank =
      has_window ? static_cast<int>(node.attributes.integers("kernel_shape").size()) + 2 : x->rank();
  return quantized(on_channels_first(x, rank, apply), in, 3);
}

Values expand_qlinear_concat(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  Values pieces;
  for (size_t first = 2; first < node.inputs.size(); first += 3) pieces.push_back(dequantized(in, first));
  return quantized(in[0].with(builder.op("Concat", pieces, node.attributes)), in, 0, 2);
}

Values expand_qlinear_where(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  return quantized(in[0].where(dequantized(in, 1), dequantized(in, 4)), in, 7, 1);
}

Values scaled_product(const Term& integers, const Term& scale, Value* bias) {
  const Term result = integers.cast_like(scale) * scale;
  return {bias != nullptr ? result + bias : result};
}

Values expand_dynamic_matmul(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Values left = builder.op("DynamicQuantizeLinear", {in[0]}, {}, 3);
  return scaled_product(in[0].with(left[0]).op("MatMulInteger", {in[1], left[2], in[3]}),
                        in[0].with(left[1]) * in[2], in[4]);
}

Values expand_matmul_to_float(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  return scaled_product(in[0].op("MatMulInteger", {in[1], in[4], in[5]}), in[2] * in[3], in[6]);
}

constexpr Schema kQuantizationSchemas[] = {
    {.name = "ConvInteger",
     .inputs = {2, 4},
     .types = gives<DType::kInt32>,
     .shapes = infer_conv_integer,
     .expand = expand_conv_integer},
    {.name = "DequantizeLinear",
     .inputs = {2, 3},
     .types = type_dequantize,
     .shapes = infer_quantize,
     .expand = expand_dequantize},
    {.name = "DynamicQuantizeLinear",
     .outputs = {3},
     .types = type_dynamic_quantize,
     .shapes = infer_dynamic_quantize,
     .expand = expand_dynamic_quantize},
    {.name = "MatMulInteger",
     .inputs = {2, 4},
     .types = gives<DType::kInt32>,
     .shapes = infer_matmul,
     .expand = expand_matmul_integer},
    {.name = "QLinearConv", .inputs = {8, 9}, .expand = expand_qlinear_conv},
    {.name = "QLinearMatMul", .inputs = {8}, .expand = expand_qlinear_matmul},
    {.name = "QuantizeLinear",
     .inputs = {2, 3},
     .types = type_quantize,
     .shapes = infer_quantize,
     .expand = expand_quantize},
    {.name = "com.microsoft.DynamicQuantizeMatMul", .inputs = {3, 5}, .expand = expand_dynamic_matmul},
    {.name = "com.microsoft.MatMulIntegerToFloat", .inputs = {4, 7}, .expand = expand_matmul_to_float},
    {.name = "com.microsoft.MatMulInteger16", .inputs = {2}, .expand = expand_wide_integer_product},
    {.name = "com.microsoft.NhwcMaxPool", .expand = expand_channels_last_pool},
    {.name = "com.microsoft.QLinearConv", .inputs = {8, 9}, .expand = expand_qlinear_conv},
    {.name = "com.microsoft.QGemm", .inputs = {6, 9}, .expand = expand_qgemm},
    {.name = "com.microsoft.QLinearAdd", .inputs = {2, 8}, .expand = expand_qlinear_binary},
    {.name = "com.microsoft.QLinearAveragePool", .inputs = {2, 5}, .expand = expand_qlinear_unary},
    {.name = "com.microsoft.QLinearConcat", .inputs = {5, kVariadic}, .expand = expand_qlinear_concat},
    {.name = "com.microsoft.QLinearGlobalAveragePool", .inputs = {5}, .expand = expand_qlinear_unary},
    {.name = "com.microsoft.QLinearLeakyRelu", .inputs = {2, 5}, .expand = expand_qlinear_unary},
    {.name = "com.microsoft.QLinearMul", .inputs = {2, 8}, .expand = expand_qlinear_binary},
    {.name = "com.microsoft.QLinearSigmoid", .inputs = {2, 5}, .expand = expand_qlinear_unary},
    {.name = "com.microsoft.QLinearSoftmax", .inputs = {2, 5}, .expand = expand_qlinear_unary},
    {.name = "com.microsoft.QLinearWhere", .inputs = {9}, .expand = expand_qlinear_where},
};

}  // namespace

Family quantization() { return kQuantizationSchemas; }

}  // namespace doppio::operators
