// The operators that a training step has beside a model's own. Each one's expansion is its specification.
//
// doppio.Product(left, right)
//   MatMul without broadcasting. "left_transposed" and "right_transposed" say how the matrices are stored.
// doppio.ActivationGradient(gradient, value)
//   The gradient of an activation's input. See gradient_reads_result() for which value it is.
// doppio.SoftmaxGradient(gradient, probabilities), along "axis".
// doppio.NormGradient(gradient, x, scale) -> x's gradient, the scale's
//   For RMSNormalization or, if "centered", LayerNormalization. The scale has the shape from "axis" on.
// doppio.Moments(x) -> float32[2,C]: the mean and the variance of each channel, which is on "axis".
// doppio.BatchNorm(x, moments, scale, bias)
// doppio.BatchNormGradient(gradient, x, moments, scale) -> x's gradient, the scale's, the bias's
//   The moments must be x's own.
// doppio.CrossEntropy(logits [R,classes], labels [R]) -> float32 losses [R], and 1 where the label is the
//   best class. A row with a negative label gives zeros.
// doppio.CrossEntropyGradient(logits, labels, the losses' gradient)
// doppio.Dropout(x, key uint32[])
//   Which elements it keeps follows from the key and "stream" alone, so it is its own gradient.
#include "graph/operators/backward.h"

#include <cmath>
#include <numbers>

#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

using Kind = Activation::Kind;

void expect_same_shapes(Inference& node) {
  expect_shape(node, 1, node.shape(0));
  same_shape(node);
}

void infer_product(Inference& node) {
  const auto arranged = [&](size_t index, const char* flag) {
    Dims shape = shape_at_least(node, index, 2);
    if (node.attributes().flag(flag)) std::swap(shape.back(), shape[shape.size() - 2]);
    return shape;
  };
  Dims result = arranged(0, "left_transposed");
  const Dims right = arranged(1, "right_transposed");
  if (right.size() != result.size()) reject("the operands' ranks differ");
  for (size_t axis = 0; axis + 2 < right.size(); ++axis) unify(result[axis], right[axis], "the batches");
  unify(result.back(), right[right.size() - 2], "the inner dimensions");
  result.back() = right.back();
  node.set_shape(std::move(result));
}

Values expand_transposed_product(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term left = node.attributes.flag("left_transposed") ? in[0].transpose_matrices() : in[0];
  const bool is_transposed = node.attributes.flag("right_transposed");
  if (left->rank() == 2) return {left.op("doppio.Linear", {in[1]}, {{"transposed", is_transposed ? 1 : 0}})};
  return {left.op("MatMul", {is_transposed ? in[1].transpose_matrices() : in[1]})};
}

Term is_between(const Term& x, double low, double high) {
  return x.op("Greater", {x.scalar(low)}).op("And", {x.op("Less", {x.scalar(high)})});
}

// The slope of x sigmoid(u), given x du/dx.
Term gated_slope(const Term& u, const Term& scaled) {
  const Term gate = u.op("Sigmoid");
  return gate + scaled * gate * (gate.scalar(1) - gate);
}

Term slope_of(const Activation& activation, const Term& x) {
  constexpr double kCubic = 0.044715;
  const double density = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  switch (activation.kind) {
    case Kind::kLeakyRelu:
      return x.op("Greater", {x.scalar(0)}).where(x.scalar(1), x.scalar(activation.alpha));
    case Kind::kHardSigmoid:
      return is_between(x, 0, 1).where(x.scalar(activation.alpha), x.scalar(0));
    case Kind::kHardSwish:
      return is_between(x, -3, 3).where(x / 3.0 + 0.5, x.op("Greater", {x.scalar(0)}).cast_like(x));
    case Kind::kSigmoid:
      return x * (x.scalar(1) - x);
    case Kind::kSwish:
      return gated_slope(x * activation.alpha, x * activation.alpha);
    case Kind::kTanh:
      return x.scalar(1) - x * x;
    case Kind::kGelu:
      return (x * (1 / std::numbers::sqrt2)).op("Erf") * 0.5 + 0.5 + x * density * (x * x * -0.5).op("Exp");
    case Kind::kGeluTanh:
      return gated_slope(x * (4 * density) * (x * x * kCubic + 1.0),
                         x * (4 * density) * (x * x * (3 * kCubic) + 1.0));
    default:
      reject("it has no activation");
  }
}

Values expand_activation_gradient(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Activation activation = Activation::read(node.attributes);
  if (activation.kind == Kind::kClip)
    return {is_between(in[1], activation.alpha, activation.beta).where(in[0], in[0].scalar(0))};
  return {(in[0].widened() * slope_of(activation, in[1].widened())).cast_like(in[0])};
}

Values expand_softmax_gradient(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term gradient = in[0].widened();
  const Term y = in[1].widened();
  const Term mean = (gradient * y).reduce("ReduceSum", {node.attributes.integer("axis", -1)});
  return {((gradient - mean) * y).cast_like(in[0])};
}

int feature_axis_of(const Attributes& attributes, int rank) {
  return normalize_axis(attributes.integer("axis"), rank);
}

void type_norm_gradient(Inference& node) {
  node.set_dtype(DType::kFloat32, 1);
  node.set_dtype(DType::kFloat32, 2);
}

void infer_norm_gradient(Inference& node) {
  expect_same_shapes(node);
  const Dims row = part(node.shape(0), feature_axis_of(node.attributes(), node.rank(0)));
  expect_shape(node, 2, row);
  node.set_shape(row, 1);
}

Values expand_norm_gradient(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const int axis = feature_axis_of(node.attributes, in[0]->rank());
  const auto mean = [&](const Term& term) { return term.reduce("ReduceMean", count_up(axis, term->rank())); };
  const auto centered = [&](const Term& term) {
    return node.attributes.flag("centered") ? term - mean(term) : term;
  };
  const Term x = centered(in[1].widened());
  const Term inverse = (mean(x * x) + node.attributes.real("epsilon")).op("Sqrt").op("Reciprocal");
  const Term normal = x * inverse;
  const Term scaled = in[0].widened() * in[2].widened();
  return {((centered(scaled) - normal * mean(scaled * normal)) * inverse).cast_like(in[0]),
          (in[0].widened() * normal).reduce("ReduceSum", count_up(0, axis)).reshape(in[2].shape())};
}

const Dim& channels_of(const Inference& node) {
  return node.shape(0)[feature_axis_of(node.attributes(), node.rank(0))];
}

void infer_moments(Inference& node) { node.set_shape({2, channels_of(node)}); }

void infer_batch_norm_step(Inference& node) {
  expect_shape(node, 1, {2, channels_of(node)});
  expect_shape(node, 2, {channels_of(node)});
  expect_shape(node, 3, {channels_of(node)});
  same_shape(node);
}

void infer_batch_norm_gradient(Inference& node) {
  expect_same_shapes(node);
  expect_shape(node, 2, {2, channels_of(node)});
  expect_shape(node, 3, {channels_of(node)});
  node.set_shape({channels_of(node)}, 1);
  node.set_shape({channels_of(node)}, 2);
}

// Lines vectors up with the channels of a node's first input.
class Channels {
 public:
  explicit Channels(const Node& node)
      : node_(node),
        axis_(feature_axis_of(node.attributes, node.input(0)->rank())),
        others_(count_up(0, node.input(0)->rank())) {
    others_.erase(others_.begin() + axis_);
  }

  Term spread(const Term& vector) const {
    Shape shape(others_.size() + 1, 1);
    shape[axis_] = -1;
    return vector.reshape(shape);
  }

  Term reduce(std::string_view op, const Term& term) const { return term.reduce(op, others_); }
  Term mean(const Term& moments) const { return spread(moments.slice(0, 0, 1)); }

  Term inverse_deviation(const Term& moments) const {
    return (spread(moments.slice(0, 1, 2)) + node_.attributes.real("epsilon")).op("Sqrt").op("Reciprocal");
  }

 private:
  const Node& node_;
  int axis_;
  Integers others_;
};

Values expand_moments(Builder& builder, const Node& node) {
  const Channels channels(node);
  const Term x = Term(builder, node.input(0)).widened();
  const Term mean = channels.reduce("ReduceMean", x);
  const Term centered = x - mean;
  const Term variance = channels.reduce("ReduceMean", centered * centered);
  return {mean.reshape({1, -1}).concat(variance.reshape({1, -1}), 0)};
}

Values expand_batch_norm_step(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Channels channels(node);
  const Term factor = channels.inverse_deviation(in[1]) * channels.spread(in[2]);
  return {((in[0].widened() - channels.mean(in[1])) * factor + channels.spread(in[3])).cast_like(in[0])};
}

Values expand_batch_norm_gradient(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Channels channels(node);
  const double share = static_cast<double>(in[3].size(0)) / static_cast<double>(element_count(in[0].shape()));
  const Term inverse = channels.inverse_deviation(in[2]);
  // Each use spells this again, so that none of them has to be stored.
  const auto centered = [&] { return in[1].widened() - channels.mean(in[2]); };
  const Term of_bias = channels.reduce("ReduceSum", in[0].widened());
  const Term of_scale = channels.reduce("ReduceSum", in[0].widened() * centered()) * inverse;
  const Term rest = in[0].widened() - of_bias * share - centered() * (of_scale * inverse * share);
  return {(rest * (inverse * channels.spread(in[3]))).cast_like(in[0]), of_scale.reshape({-1}),
          of_bias.reshape({-1})};
}

void type_cross_entropy(Inference& node) {
  node.set_dtype(DType::kFloat32, 0);
  node.set_dtype(DType::kFloat32, 1);
}

void infer_cross_entropy(Inference& node) {
  const Dims rows = {node.shape(0, 2)[0]};
  expect_shape(node, 1, rows);
  node.set_shape(rows, 0);
  node.set_shape(rows, 1);
}

Values expand_cross_entropy(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term labels = in[1].unsqueeze({1});
  const Term is_ignored = labels.op("Less", {labels.integer(0)});
  const Term largest = in[0].widened().reduce("ReduceMax", {1});
  const Term total = (in[0].widened() - largest).op("Exp").reduce("ReduceSum", {1});
  const Term chosen =
      in[0].op("GatherElements", {is_ignored.where(labels.integer(0), labels)}, {{"axis", 1}}).widened();
  const auto counted = [&](const Term& term) { return is_ignored.where(term.scalar(0), term).reshape({-1}); };
  return {counted(total.op("Log") + (largest - chosen)),
          counted(chosen.op("Equal", {largest}).cast(DType::kFloat32))};
}

void infer_cross_entropy_gradient(Inference& node) {
  expect_shape(node, 1, {node.shape(0, 2)[0]});
  expect_shape(node, 2, {node.shape(0)[0]});
  same_shape(node);
}

Values expand_cross_entropy_gradient(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term labels = in[1].cast(DType::kInt32).unsqueeze({1});
  const Term factor = labels.op("Less", {labels.scalar(0)}).where(in[2].scalar(0), in[2].unsqueeze({1}));
  const Term is_label = labels.positions(in[0].size(1)).cast(DType::kInt32).op("Equal", {labels});
  const Term probabilities = in[0].widened().op("Softmax", {}, {{"axis", 1}});
  return {((probabilities - is_label.cast(DType::kFloat32)) * factor).cast_like(in[0])};
}

void infer_dropout(Inference& node) {
  expect_one_element(node, 1);
  same_shape(node);
}

// The finaliser of MurmurHash3: each bit of the result depends on every bit of `bits`.
Term scramble(Term bits) {
  const auto fold = [&](int shift) {
    bits = bits.op("BitwiseXor", {bits.op("BitShift", {bits.scalar(shift)}, {{"direction", "RIGHT"}})});
  };
  fold(16);
  bits = bits * 0x85ebca6bU;
  fold(13);
  bits = bits * 0xc2b2ae35U;
  fold(16);
  return bits;
}

Values expand_seeded_dropout(Builder& builder, const Node& node) {
  constexpr double kGoldenRatio = 0x9e3779b9U;
  const Terms in(builder, node);
  const double ratio = node.attributes.real("ratio");
  if (!(ratio >= 0 && ratio < 1)) reject("the ratio must be at least 0 and under 1, but is {}", ratio);
  const Term key = scramble(in[1] + static_cast<double>(node.attributes.integer("stream")));
  const Term positions = key.positions(element_count(in[0].shape())).cast(DType::kUint32);
  const Term bits = scramble((positions * kGoldenRatio).op("BitwiseXor", {key})).reshape(in[0].shape());
  const Term is_kept = bits.op("GreaterOrEqual", {bits.scalar(std::floor(ratio * 0x1p32))});
  return {is_kept.where((in[0].widened() * (1 / (1 - ratio))).cast_like(in[0]), in[0].scalar(0))};
}

// doppio.Ternary(weights): BitNet's rounding, to the nearest of -1, 0 and 1 times the mean magnitude. Its
// gradient passes straight through.
Values expand_ternary(Builder& builder, const Node& node) {
  constexpr double kSmallestScale = 1e-5;
  const Term weights(builder, node.input(0));
  const Term mean = weights.op("Abs").op("ReduceMean");
  const Term scale = mean.op("Max", {mean.scalar(kSmallestScale)});
  return {(weights / scale).op("Round").op("Clip", {scale.scalar(-1), scale.scalar(1)}) * scale};
}

constexpr Schema kBackwardSchemas[] = {
    {.name = "doppio.ActivationGradient",
     .inputs = {2},
     .shapes = expect_same_shapes,
     .expand = expand_activation_gradient},
    {.name = "doppio.BatchNorm",
     .inputs = {4},
     .shapes = infer_batch_norm_step,
     .expand = expand_batch_norm_step},
    {.name = "doppio.BatchNormGradient",
     .inputs = {4},
     .outputs = {3},
     .types = type_norm_gradient,
     .shapes = infer_batch_norm_gradient,
     .expand = expand_batch_norm_gradient},
    {.name = "doppio.CrossEntropy",
     .inputs = {2},
     .outputs = {2},
     .types = type_cross_entropy,
     .shapes = infer_cross_entropy,
     .expand = expand_cross_entropy},
    {.name = "doppio.CrossEntropyGradient",
     .inputs = {3},
     .shapes = infer_cross_entropy_gradient,
     .expand = expand_cross_entropy_gradient},
    {.name = "doppio.Dropout", .inputs = {2}, .shapes = infer_dropout, .expand = expand_seeded_dropout},
    {.name = "doppio.Moments",
     .types = gives<DType::kFloat32>,
     .shapes = infer_moments,
     .expand = expand_moments},
    {.name = "doppio.NormGradient",
     .inputs = {3},
     .outputs = {2},
     .types = type_norm_gradient,
     .shapes = infer_norm_gradient,
     .expand = expand_norm_gradient},
    {.name = "doppio.Product", .inputs = {2}, .shapes = infer_product, .expand = expand_transposed_product},
    {.name = "doppio.SoftmaxGradient",
     .inputs = {2},
     .shapes = expect_same_shapes,
     .expand = expand_softmax_gradient},
    {.name = "doppio.Ternary", .shapes = same_shape, .expand = expand_ternary},
};

}  // namespace

Family backward() { return kBackwardSchemas; }

}  // namespace doppio::operators
