// Operators that reduce or scan along axes.
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

Dims reduced_shape(const Dims& input, const Integers& axes, bool keeps_axes) {
  Dims shape;
  for (int64_t axis = 0; axis < std::ssize(input); ++axis) {
    const bool is_reduced = std::find(axes.begin(), axes.end(), axis) != axes.end();
    if (!is_reduced || keeps_axes) shape.push_back(is_reduced ? 1 : input[axis]);
  }
  return shape;
}

void infer_reduce(Inference& node) {
  const bool keeps_axes = node.attributes().flag("keepdims", true);
  auto axes = node.has(1) ? node.integers(1) : Integers();
  if (!axes) {
    if (keeps_axes) node.set_shape(unknown_dims(node.rank(0)));
    return;
  }
  for (int64_t& axis : *axes) axis = normalize_axis(axis, node.rank(0));
  if (axes->empty() && !node.attributes().flag("noop_with_empty_axes")) axes = count_up(0, node.rank(0));
  node.set_shape(reduced_shape(node.shape(0), *axes, keeps_axes));
}

// The reductions that are a sum between two elementwise steps.
Values expand_reduce(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const auto sum = [&](const Term& terms) { return terms.op("ReduceSum", {in[1]}, node.attributes); };
  const Term wide = in[0].widened();
  if (node.is("ReduceL1")) return {sum(wide.op("Abs")).cast_like(in[0])};
  if (node.is("ReduceSumSquare")) return {sum(wide * wide).cast_like(in[0])};

  const Term x = is_integer(wide->dtype) ? wide.cast(DType::kFloat64) : wide;
  if (node.is("ReduceL2")) return {sum(x * x).op("Sqrt").cast_like(in[0])};
  if (node.is("ReduceLogSum")) return {sum(x).op("Log").cast_like(in[0])};

  Attributes keeping = node.attributes;
  keeping.set({"keepdims", 1});
  const Term largest = x.op("ReduceMax", {in[1]}, keeping);
  const Term shift = largest.op("IsInf").where(x.scalar(0), largest);
  const Term shifted = sum((x - shift).op("Exp")).op("Log");
  return {(shifted + shift.reshape(shifted.shape())).cast_like(in[0])};
}

void infer_arg_extremum(Inference& node) {
  const int axis = normalize_axis(node.attributes().integer("axis", 0), node.rank(0));
  node.set_shape(reduced_shape(node.shape(0), {axis}, node.attributes().flag("keepdims", true)));
}

void infer_scan(Inference& node) {
  expect_one_element(node, 1);
  node.set_shape(shape_at_least(node, 0, 1));
}

void infer_softmax(Inference& node) {
  normalize_axis(node.attributes().integer("axis", -1), node.rank(0));
  same_shape(node);
}

Values expand_hardmax(Builder& builder, const Node& node) {
  const Term x(builder, node.input(0));
  const int axis = normalize_axis(node.attributes.integer("axis", -1), x->rank());
  const Term positions = x.positions(x.size(axis)).unsqueeze(count_up(1, x->rank() - axis));
  return {x.op("ArgMax", {}, {{"axis", axis}}).op("Equal", {positions}).cast_like(x)};
}

constexpr Schema reduce(std::string_view name, Values (*expand)(Builder&, const Node&) = nullptr) {
  return {
      .name = name, .inputs = {1, 2}, .shape_inputs = inputs_at(1), .shapes = infer_reduce, .expand = expand};
}

constexpr Schema kReductionSchemas[] = {
    {.name = "ArgMax", .types = gives<DType::kInt64>, .shapes = infer_arg_extremum},
    {.name = "ArgMin", .types = gives<DType::kInt64>, .shapes = infer_arg_extremum},
    {.name = "CumProd", .inputs = {2}, .shape_inputs = inputs_at(1), .shapes = infer_scan},
    {.name = "CumSum", .inputs = {2}, .shape_inputs = inputs_at(1), .shapes = infer_scan},
    {.name = "Hardmax", .shapes = infer_softmax, .expand = expand_hardmax},
    {.name = "LogCumSumExp", .shapes = infer_scan},
    {.name = "LogSoftmax", .shapes = infer_softmax},
    {.name = "Softmax", .shapes = infer_softmax},
    reduce("ReduceL1", expand_reduce),
    reduce("ReduceL2", expand_reduce),
    reduce("ReduceLogSum", expand_reduce),
    reduce("ReduceLogSumExp", expand_reduce),
    reduce("ReduceMax"),
    reduce("ReduceMean"),
    reduce("ReduceMin"),
    reduce("ReduceProd"),
    reduce("ReduceSum"),
    reduce("ReduceSumSquare", expand_reduce),
};

}  // namespace

Family reduction() { return kReductionSchemas; }

}  // namespace doppio::operators
