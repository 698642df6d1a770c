// Arithmetic, comparison, logic, activations and casts.
//
// doppio.CastLike(x, other) is CastLike where the other's dtype is not known until a plan is made.
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

// Sizes are never this large. Numbers that are may wrap, as integers do, so they are left to the kernel.
bool is_modest(const Dim& dim) {
  constexpr int64_t kLimit = int64_t{1} << 31;
  return !dim.is_known() || (dim.value() > -kLimit && dim.value() < kLimit);
}

// Follows arithmetic on sizes.
template <char kOperator>
void infer_arithmetic(Inference& node) {
  broadcast_shapes(node);
  if (node.rank(0) > 1 || node.rank(1) > 1) return;
  const auto left = followed_content(node, 0);
  const auto right = followed_content(node, 1);
  if (!left || !right || left->empty() || right->empty()) return;

  Dims result;
  for (size_t index = 0; index < std::max(left->size(), right->size()); ++index) {
    const Dim& first = (*left)[index % left->size()];
    const Dim& second = (*right)[index % right->size()];
    if (!is_modest(first) || !is_modest(second) || (kOperator == '/' && second.is(0))) return;
    if (kOperator == '+') result.push_back(first + second);
    if (kOperator == '-') result.push_back(first - second);
    if (kOperator == '*') result.push_back(first * second);
    if (kOperator == '/') result.push_back(first / second);
  }
  node.output().content = std::move(result);
}

void type_cast(Inference& node) { node.set_dtype(dtype_from_onnx(node.attributes().integer("to"))); }

void infer_cast(Inference& node) {
  same_shape(node);
  if (node.output().dtype == DType::kInt64) node.output().content = followed_content(node, 0);
}

void infer_bit_cast(Inference& node) {
  same_shape(node);
  const DType from = node.dtype(0);
  const DType to = node.output().dtype;
  if (from != DType::kUndefined && (is_boxed(from) || is_boxed(to) || bit_count(from) != bit_count(to))) {
    reject("the bits of {} cannot be read as {}", name_of(from), name_of(to));
  }
}

// Strings own memory, so casts to and from them have a dynamic kernel.
Values expand_cast(Builder& builder, const Node& node) {
  if (node.input(0)->dtype != DType::kString && node.outputs[0]->dtype != DType::kString) {
    fail(Fault::kUnsupported, "this cast is not supported");
  }
  return {builder.op("doppio.CastString", node.inputs, node.attributes)};
}

Values expand_cast_like(Builder& builder, const Node& node) {
  const DType dtype = node.input(1)->dtype;
  if (dtype == DType::kUndefined) return {builder.op("doppio.CastLike", node.inputs, node.attributes)};
  if (dtype == node.input(0)->dtype) return {node.input(0)};
  Attributes attributes = node.attributes;
  attributes.set({"to", static_cast<int>(dtype)});
  return {builder.op("Cast", {node.input(0)}, attributes)};
}

void infer_clip(Inference& node) {
  expect_one_element(node, 1);
  expect_one_element(node, 2);
  same_shape(node);
}

Values expand_clip(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  Term result = in[0];
  if (in.has(1)) result = result.op("Max", {in[1].reshape({})});
  if (in.has(2)) result = result.op("Min", {in[2].reshape({})});
  return {result};
}

Term fold_inputs(const Terms& in, size_t count, std::string_view op) {
  Term result = in[0];
  for (size_t index = 1; index < count; ++index) result = result.op(op, {in[index]});
  return result;
}

// Kernels take two inputs.
Values expand_extremum(Builder& builder, const Node& node) {
  if (node.inputs.size() == 2) fail(Fault::kUnsupported, "these element types are not supported");
  return {fold_inputs({builder, node}, node.inputs.size(), node.op())};
}

Values expand_sum(Builder& builder, const Node& node) {
  const Term sum = fold_inputs({builder, node}, node.inputs.size(), "Add");
  return {node.is("Mean") ? sum / static_cast<double>(node.inputs.size()) : sum};
}

// Kernels take a base and an exponent of one type.
Values expand_pow(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const DType base = in[0]->dtype;
  const DType exponent = in[1]->dtype;
  if (base == exponent) fail(Fault::kUnsupported, "these element types are not supported");
  DType common = is_integer(base) && is_integer(exponent) ? DType::kInt64 : DType::kFloat64;
  if (is_floating(base) && base != DType::kFloat64) common = DType::kFloat32;
  return {in[0].cast(common).op("Pow", {in[1].cast(common)}).cast(base)};
}

void infer_prelu(Inference& node) {
  expect_broadcasts_to(node.shape(1), node.shape(0), "the slope");
  same_shape(node);
}

Values expand_shrink(Builder& builder, const Node& node) {
  const Term input(builder, node.input(0));
  const Term x = is_integer(input->dtype) ? input.cast(DType::kFloat64) : input;
  const double bias = node.attributes.real("bias", 0);
  const double threshold = node.attributes.real("lambd", 0.5F);
  const Term upper = x.op("Greater", {x.scalar(threshold)}).where(x - bias, x.scalar(0));
  return {x.op("Less", {x.scalar(-threshold)}).where(x + bias, upper).cast_like(input)};
}

Values expand_gated(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term gate = in[0].widened().op(node.is("GeGLU") ? "Gelu" : "Swish", {}, node.attributes);
  return {(gate * in[1].widened()).cast_like(in[0])};
}

constexpr Schema unary(std::string_view name, void (*types)(Inference&) = nullptr) {
  return {.name = name, .traits = kElementwise, .types = types, .shapes = same_shape};
}

constexpr Schema binary(std::string_view name, void (*shapes)(Inference&) = broadcast_shapes) {
  return {.name = name, .inputs = {2}, .traits = kElementwise, .shapes = shapes};
}

constexpr Schema comparison(std::string_view name) {
  Schema schema = binary(name);
  schema.types = gives<DType::kBool>;
  return schema;
}

constexpr Schema extremum(std::string_view name) {
  Schema schema = binary(name);
  schema.inputs = {1, kVariadic};
  schema.expand = expand_extremum;
  return schema;
}

constexpr Schema kElementwiseSchemas[] = {
    unary("Abs"),
    unary("Acos"),
    unary("Acosh"),
    unary("Asin"),
    unary("Asinh"),
    unary("Atan"),
    unary("Atanh"),
    unary("BitwiseNot"),
    unary("Ceil"),
    unary("Celu"),
    unary("Cos"),
    unary("Cosh"),
    unary("Elu"),
    unary("Erf"),
    unary("Exp"),
    unary("Expm1"),
    unary("Floor"),
    unary("Gelu"),
    unary("HardSigmoid"),
    unary("HardSwish"),
    unary("IsInf", gives<DType::kBool>),
    unary("IsNaN", gives<DType::kBool>),
    unary("LeakyRelu"),
    unary("Log"),
    unary("Log1p"),
    unary("Mish"),
    unary("Neg"),
    unary("Not"),
    unary("Reciprocal"),
    unary("Relu"),
    unary("Round"),
    unary("Selu"),
    unary("Sigmoid"),
    unary("Sign"),
    unary("Sin"),
    unary("Sinh"),
    unary("Softplus"),
    unary("Softsign"),
    unary("Sqrt"),
    unary("Swish"),
    unary("Tan"),
    unary("Tanh"),
    unary("ThresholdedRelu"),

    binary("Add", infer_arithmetic<'+'>),
    binary("Sub", infer_arithmetic<'-'>),
    binary("Mul", infer_arithmetic<'*'>),
    binary("Div", infer_arithmetic<'/'>),
    binary("And"),
    binary("BitShift"),
    binary("BitwiseAnd"),
    binary("BitwiseOr"),
    binary("BitwiseXor"),
    binary("Mod"),
    binary("Or"),
    binary("PRelu", infer_prelu),
    binary("Xor"),
    comparison("Equal"),
    comparison("Greater"),
    comparison("GreaterOrEqual"),
    comparison("Less"),
    comparison("LessOrEqual"),
    extremum("Max"),
    extremum("Min"),

    {.name = "BitCast", .traits = kElementwise, .types = type_cast, .shapes = infer_bit_cast},
    {.name = "Cast", .traits = kElementwise, .types = type_cast, .shapes = infer_cast, .expand = expand_cast},
    {.name = "CastLike", .inputs = {2}, .expand = expand_cast_like},
    {.name = "Clip", .inputs = {1, 3}, .traits = kElementwise, .shapes = infer_clip, .expand = expand_clip},
    {.name = "GeGLU", .inputs = {2}, .expand = expand_gated},
    {.name = "Mean", .inputs = {1, kVariadic}, .expand = expand_sum},
    {.name = "Pow", .inputs = {2}, .traits = kElementwise, .shapes = broadcast_shapes, .expand = expand_pow},
    {.name = "Shrink", .traits = kElementwise, .shapes = same_shape, .expand = expand_shrink},
    {.name = "Sum", .inputs = {1, kVariadic}, .expand = expand_sum},
    {.name = "SwiGLU", .inputs = {2}, .expand = expand_gated},
    {.name = "Where",
     .inputs = {3},
     .traits = kElementwise,
     .types = type_of_input<1>,
     .shapes = broadcast_shapes},
    {.name = "doppio.CastLike",
     .inputs = {2},
     .types = type_of_input<1>,
     .shapes = same_shape,
     .expand = expand_cast_like},
    {.name = "doppio.CastString", .traits = kDynamic, .types = type_cast, .shapes = same_shape},
};

}  // namespace

Family elementwise() { return kElementwiseSchemas; }

}  // namespace doppio::operators
