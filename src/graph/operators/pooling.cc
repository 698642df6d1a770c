// Pooling.
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"
#include "graph/window.h"

namespace doppio::operators {
namespace {

const Dims& pooled_input(const Inference& node) {
  const size_t spatial_rank = node.attributes().integers("kernel_shape").size();
  if (spatial_rank == 0 || spatial_rank > kMaxRank) reject("kernel_shape has {} entries", spatial_rank);
  return node.shape(0, static_cast<int>(spatial_rank) + 2);
}

void type_max_pool(Inference& node) { node.set_dtype(DType::kInt64, 1); }

void infer_pool(Inference& node) {
  const Dims& input = pooled_input(node);
  const Dims kernel = to_dims(node.attributes().integers("kernel_shape"));
  const Dims shape = join(part(input, 0, 2), window_output(node.attributes(), part(input, 2), kernel));
  node.set_shape(shape, 0);
  node.set_shape(shape, 1);
}

void infer_global_pool(Inference& node) {
  const Dims& input = shape_at_least(node, 0, 2);
  node.set_shape(join(part(input, 0, 2), Dims(input.size() - 2, 1)));
}

Values expand_global_pool(Builder& builder, const Node& node) {
  const Term x(builder, node.input(0));
  const Integers axes = count_up(2, x->rank());
  if (node.is("GlobalAveragePool")) return {x.reduce("ReduceMean", axes)};
  if (node.is("GlobalMaxPool")) return {x.reduce("ReduceMax", axes)};
  const auto power = static_cast<double>(positive_attribute(node.attributes, "p", 2));
  const Term wide = x.widened();
  const Term sum = wide.op("Abs").op("Pow", {wide.scalar(power)}).reduce("ReduceSum", axes);
  return {sum.op("Pow", {wide.scalar(1 / power)}).cast_like(x)};
}

// The smallest shape that pools to `shape`.
Dims unpooled_shape(const Attributes& attributes, Dims shape) {
  const Integers& kernel = attributes.integers("kernel_shape");
  const Integers strides = attributes.integers("strides", Integers(kernel.size(), 1));
  const Integers pads = attributes.integers("pads", Integers(2 * kernel.size()));
  if (strides.size() != kernel.size() || pads.size() != 2 * kernel.size()) {
    reject("strides and pads do not suit kernel_shape");
  }
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    shape[axis + 2] =
        (shape[axis + 2] - 1) * strides[axis] + kernel[axis] - pads[axis] - pads[kernel.size() + axis];
  }
  return shape;
}

void infer_max_unpool(Inference& node) {
  Dims shape = unpooled_shape(node.attributes(), pooled_input(node));
  if (node.has(2)) shape = node.content(2).value_or(unknown_dims(shape.size()));
  if (std::ssize(shape) != node.rank(0)) reject("output_shape must have {} entries", node.rank(0));
  node.set_shape(shape);
}

Values expand_max_unpool(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Shape shape = shape_of(node.outputs[0]);
  const int64_t count = element_count(in[0].shape());
  const Term zeros = in[0].scalar(0).expand({element_count(shape)});
  return {zeros.op("ScatterElements", {in[1].reshape({count}), in[0].reshape({count})}).reshape(shape)};
}

constexpr Schema kPoolingSchemas[] = {
    {.name = "AveragePool", .shapes = infer_pool},
    {.name = "GlobalAveragePool", .shapes = infer_global_pool, .expand = expand_global_pool},
    {.name = "GlobalLpPool", .shapes = infer_global_pool, .expand = expand_global_pool},
    {.name = "GlobalMaxPool", .shapes = infer_global_pool, .expand = expand_global_pool},
    {.name = "LpPool", .shapes = infer_pool},
    {.name = "MaxPool", .outputs = {1, 2}, .types = type_max_pool, .shapes = infer_pool},
    {.name = "MaxUnpool",
     .inputs = {2, 3},
     .shape_inputs = inputs_at(2),
     .shapes = infer_max_unpool,
     .expand = expand_max_unpool},
};

}  // namespace

Family pooling() { return kPoolingSchemas; }

}  // namespace doppio::operators
