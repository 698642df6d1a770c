// Normalisations. Their statistics are never computed in less than float32.
#include <cmath>

#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

constexpr float kDefaultEpsilon = 1e-5F;

double epsilon_of(const Node& node) { return node.attributes.real("epsilon", kDefaultEpsilon); }

// Lines a parameter up with axis 1 of `x`, in its dtype.
Term per_channel(const Term& parameter, const Term& x) {
  return parameter.cast_like(x).unsqueeze(count_up(parameter->rank(), x->rank() - 1));
}

void type_batch_norm(Inference& node) {
  node.set_dtype(node.dtype(3), 1);
  node.set_dtype(node.dtype(4), 2);
}

// Before opset 9, the parameters may also have the spatial axes.
void infer_batch_norm(Inference& node) {
  const Dims& input = shape_at_least(node, 0, 1);
  for (size_t index = 1; index < node.input_count(); ++index) {
    const Dims& parameter = shape_at_least(node, index, 1);
    const Dims wanted = input.size() == 1 ? Dims{1} : part(input, 1, parameter.size() == 1 ? 2 : SIZE_MAX);
    unify(product(parameter), product(wanted), "a parameter's size and the channels");
  }
  same_shape(node);
  node.set_shape(node.shape(3), 1);
  node.set_shape(node.shape(4), 2);
}

Values expand_batch_norm(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term x = in[0].widened();
  Term mean = per_channel(in[3], x);
  Term variance = per_channel(in[4], x);
  Values outputs = {nullptr, in[3], in[4]};
  if (node.attributes.flag("training_mode")) {
    Integers axes = count_up(2, x->rank());
    axes.push_back(0);
    mean = x.reduce("ReduceMean", axes);
    const Term centred = x - mean;
    variance = (centred * centred).reduce("ReduceMean", axes);

    const double momentum = node.attributes.real("momentum", 0.9F);
    const auto blend = [&](const Term& running, const Term& batch) {
      return (running.cast_like(x) * momentum + batch.reshape(running.shape()) * (1 - momentum))
          .cast_like(running);
    };
    outputs = {nullptr, blend(in[3], mean), blend(in[4], variance)};
  }
  const Term scale = per_channel(in[1], x) / (variance + epsilon_of(node)).op("Sqrt");
  outputs[0] = ((x - mean) * scale + per_channel(in[2], x)).cast_like(in[0]);
  return outputs_for(node, outputs);
}

void type_layer_norm(Inference& node) {
  const DType statistics = dtype_attribute(node.attributes(), "stash_type", DType::kFloat32);
  node.set_dtype(statistics, 1);
  node.set_dtype(statistics, 2);
}

void infer_layer_norm(Inference& node) {
  const Dims& input = node.shape(0);
  const int axis = normalize_axis(node.attributes().integer("axis", -1), node.rank(0));
  expect_broadcasts_to(node.shape(1), input, "the scale");
  if (node.has(2)) expect_broadcasts_to(node.shape(2), input, "the bias");
  same_shape(node);
  const Dims statistics = join(part(input, 0, axis), Dims(input.size() - axis, 1));
  node.set_shape(statistics, 1);
  node.set_shape(statistics, 2);
}

Integers trailing_axes(const Node& node) {
  const int rank = node.input(0)->rank();
  return count_up(normalize_axis(node.attributes.integer("axis", -1), rank), rank);
}

Values expand_layer_norm(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term x = in[0].widened();
  const Term mean = x.reduce("ReduceMean", trailing_axes(node));
  const Term centred = x - mean;
  const Term variance = (centred * centred).reduce("ReduceMean", trailing_axes(node));
  const Term inverse = (variance + epsilon_of(node)).op("Sqrt").op("Reciprocal");
  Term result = centred * inverse * in[1].cast_like(x);
  if (in.has(2)) result = result + in[2].cast_like(x);
  const DType statistics = dtype_attribute(node.attributes, "stash_type", DType::kFloat32);
  return outputs_for(node, {result.cast_like(in[0]), mean.cast(statistics), inverse.cast(statistics)});
}

Values expand_rms_norm(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term x = in[0].widened();
  const Term root = ((x * x).reduce("ReduceMean", trailing_axes(node)) + epsilon_of(node)).op("Sqrt");
  return {(x / root * in[1].cast_like(x)).cast_like(in[1])};
}

void infer_instance_norm(Inference& node) {
  const Dim& channels = shape_at_least(node, 0, 2)[1];
  unify(node.shape(1, 1)[0], channels, "the scale's size and the channels");
  unify(node.shape(2, 1)[0], channels, "the bias's size and the channels");
  same_shape(node);
}

// Opset 18 has a scale and a bias for each group, and later ones for each channel.
void infer_group_norm(Inference& node) {
  const Dim& channels = shape_at_least(node, 0, 2)[1];
  const int64_t groups = positive_attribute(node.attributes(), "num_groups");
  if (differ(channels / groups * groups, channels)) reject("{} groups do not divide the channels", groups);
  const Dim size = unify(node.shape(1, 1)[0], node.shape(2, 1)[0], "the sizes of scale and bias");
  if (!size.is(groups)) unify(size, channels, "the scale's size and the channels");
  same_shape(node);
}

Values expand_group_norm(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Shape shape = in[0].shape();
  const int64_t groups = node.is("InstanceNormalization") ? shape[1] : node.attributes.integer("num_groups");
  const Term x = in[0].widened().reshape({shape[0], groups, shape[1] / groups, -1});
  const Term centred = x - x.reduce("ReduceMean", {2, 3});
  const Term deviation = ((centred * centred).reduce("ReduceMean", {2, 3}) + epsilon_of(node)).op("Sqrt");
  const auto grouped = [&](const Term& parameter) { return parameter.cast_like(x).reshape({groups, -1, 1}); };
  return {(centred * (grouped(in[1]) / deviation) + grouped(in[2])).reshape(shape).cast_like(in[0])};
}

Values expand_mean_variance_norm(Builder& builder, const Node& node) {
  const Term x = Term(builder, node.input(0)).widened();
  const Term axes = x.integers(node.attributes.integers("axes", {0, 2, 3}));
  const Term centred = x - x.op("ReduceMean", {axes});
  if (!node.attributes.flag("normalize_variance", true)) return {centred.cast_like(node.input(0))};
  const Term deviation = (centred * centred).op("ReduceMean", {axes}).op("Sqrt");
  return {(centred / (deviation + node.attributes.real("epsilon", 1e-9F))).cast_like(node.input(0))};
}

Values expand_lp_norm(Builder& builder, const Node& node) {
  const int64_t order = node.attributes.integer("p", 2);
  if (order != 1 && order != 2) reject("p must be 1 or 2, but is {}", order);
  const Term x = Term(builder, node.input(0)).widened();
  const Term norm = x.reduce(order == 1 ? "ReduceL1" : "ReduceL2", {node.attributes.integer("axis", -1)});
  const Term divisor = norm.op("Equal", {x.scalar(0)}).where(x.scalar(HUGE_VAL), norm);
  return {(x / divisor).cast_like(node.input(0))};
}

void infer_lrn(Inference& node) { node.set_shape(shape_at_least(node, 0, 2)); }

// The mean square over neighbouring channels is an average pool along them.
Values expand_lrn(Builder& builder, const Node& node) {
  const Attributes& attributes = node.attributes;
  const Term x = Term(builder, node.input(0)).widened();
  const int64_t size = positive_attribute(attributes, "size");
  const Attributes window = {{"kernel_shape", Integers{size, 1}},
                             {"pads", Integers{(size - 1) / 2, 0, size / 2, 0}},
                             {"count_include_pad", 1}};
  const Term mean =
      (x * x).reshape({x.size(0), 1, x.size(1), -1}).op("AveragePool", {}, window).reshape(x.shape());
  const Term base = mean * attributes.real("alpha", 1e-4F) + attributes.real("bias", 1);
  return {(x / base.op("Pow", {x.scalar(attributes.real("beta", 0.75F))})).cast_like(node.input(0))};
}

constexpr Schema kNormalizationSchemas[] = {
    {.name = "BatchNormalization",
     .inputs = {5},
     .outputs = {1, 3},
     .types = type_batch_norm,
     .shapes = infer_batch_norm,
     .expand = expand_batch_norm},
    {.name = "GroupNormalization", .inputs = {3}, .shapes = infer_group_norm, .expand = expand_group_norm},
    {.name = "InstanceNormalization",
     .inputs = {3},
     .shapes = infer_instance_norm,
     .expand = expand_group_norm},
    {.name = "LRN", .shapes = infer_lrn, .expand = expand_lrn},
    {.name = "LayerNormalization",
     .inputs = {2, 3},
     .outputs = {1, 3},
     .types = type_layer_norm,
     .shapes = infer_layer_norm,
     .expand = expand_layer_norm},
    {.name = "LpNormalization", .expand = expand_lp_norm},
    {.name = "MeanVarianceNormalization", .expand = expand_mean_variance_norm},
    {.name = "RMSNormalization",
     .inputs = {2},
     .types = type_of_input<1>,
     .shapes = infer_layer_norm,
     .expand = expand_rms_norm},
};

}  // namespace

Family normalization() { return kNormalizationSchemas; }

}  // namespace doppio::operators
