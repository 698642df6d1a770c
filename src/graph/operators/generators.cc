// Operators that make a tensor from a shape: constants, ranges and random numbers.
#include <cmath>

#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

void type_constant_of_shape(Inference& node) {
  if (!node.attributes().has("value")) return node.set_dtype(DType::kFloat32);
  const Tensor& value = node.attributes().tensor("value");
  if (value.size() != 1 || is_boxed(value.dtype())) reject("the value must be one number");
  node.set_dtype(value.dtype());
}

void infer_constant_of_shape(Inference& node) {
  if (const auto shape = node.content(0)) node.set_shape(*shape);
}

int64_t range_length(const Tensor& start, const Tensor& limit, const Tensor& delta) {
  const double step = delta.to_doubles()[0];
  if (step == 0) reject("delta is zero");
  double distance = limit.to_doubles()[0] - start.to_doubles()[0];
  int64_t exact = 0;
  if (is_integer(start.dtype()) &&
      !__builtin_sub_overflow(limit.to_integers()[0], start.to_integers()[0], &exact)) {
    distance = static_cast<double>(exact);
  }
  const double length = std::ceil(distance / step);
  if (!(length < 0x1p53)) fail(Fault::kLimit, "a range of {} elements is too large", length);
  return static_cast<int64_t>(std::max(length, 0.0));
}

void infer_range(Inference& node) {
  for (size_t index = 0; index < 3; ++index) expect_one_element(node, index);
  if (node.input(0).constant && node.input(1).constant && node.input(2).constant) {
    return node.set_shape(
        {range_length(node.input(0).constant, node.input(1).constant, node.input(2).constant)});
  }
  const bool counts_up = node.input(0).scalar() == 0.0 && node.input(2).scalar() == 1.0;
  const auto limit = followed_content(node, 1);
  node.set_shape({counts_up && limit && !limit->at(0).is_known() ? limit->at(0) : Dim::unknown()});
}

void type_like(Inference& node) {
  node.set_dtype(dtype_attribute(node.attributes(), "dtype", node.dtype(0)));
}

template <DType kDefault>
void type_or(Inference& node) {
  node.set_dtype(dtype_attribute(node.attributes(), "dtype", kDefault));
}

void infer_eye_like(Inference& node) { node.set_shape(node.shape(0, 2)); }

Values expand_eye_like(Builder& builder, const Node& node) {
  const Term x(builder, node.input(0));
  const Term diagonal = x.positions(x.size(1)) - x.positions(x.size(0)).unsqueeze({1});
  return {diagonal.op("Equal", {x.integer(node.attributes.integer("k", 0))}).cast(node.outputs[0]->dtype)};
}

void infer_random(Inference& node) { node.set_shape(to_dims(node.attributes().integers("shape"))); }

// Numbers in [0,1), with the node's seed. Dropout's is an integer, and the others' a float.
Term uniform_like(const Term& x, const Node& node) {
  Attributes attributes = {{"dtype", static_cast<int>(DType::kFloat64)}};
  if (node.attributes.has("seed")) {
    attributes.set({"seed", node.is("Dropout") ? static_cast<float>(node.attributes.integer("seed"))
                                               : node.attributes.real("seed")});
  }
  return x.op("RandomUniformLike", {}, attributes);
}

Values expand_bernoulli(Builder& builder, const Node& node) {
  const Term x(builder, node.input(0));
  return {uniform_like(x, node).op("Less", {x.cast(DType::kFloat64)}).cast(node.outputs[0]->dtype)};
}

void infer_multinomial(Inference& node) {
  node.set_shape({node.shape(0, 2)[0], positive_attribute(node.attributes(), "sample_size", 1)});
}

// The largest of logit + Gumbel noise is a sample from the softmax.
Values expand_multinomial(Builder& builder, const Node& node) {
  const Term logits = Term(builder, node.input(0)).cast(DType::kFloat64).unsqueeze({1});
  const Term spread = logits.expand({logits.size(0), shape_of(node.outputs[0])[1], logits.size(2)});
  const Term noisy = spread - uniform_like(spread, node).op("Log").op("Neg").op("Log");
  return {noisy.op("ArgMax", {}, {{"axis", 2}, {"keepdims", 0}}).cast(node.outputs[0]->dtype)};
}

Values expand_dropout(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term x = in[0];
  if (!in.has(2) || in[2]->scalar() == 0.0) {
    if (node.outputs.size() == 1 || node.outputs[1]->reader_count == 0) return outputs_for(node, {x});
    return {x, x.op("Shape").op("ConstantOfShape", {}, {{"value", Tensor::scalar(1, DType::kBool)}})};
  }
  const Term given = in.has(1) ? in[1].cast(DType::kFloat64) : x.with(builder.scalar(0.5, DType::kFloat64));
  const Term ratio = given * in[2].cast(DType::kFloat64);
  const Term mask = uniform_like(x, node).op("GreaterOrEqual", {ratio});
  const Term scale = (ratio.scalar(1) - ratio).op("Reciprocal").cast_like(x);
  return outputs_for(node, {x * mask.cast_like(x) * scale, mask});
}

constexpr Schema kGeneratorsSchemas[] = {
    {.name = "Bernoulli",
     .traits = kRandom,
     .types = type_like,
     .shapes = same_shape,
     .expand = expand_bernoulli},
    {.name = "ConstantOfShape",
     .shape_inputs = inputs_at(0),
     .types = type_constant_of_shape,
     .shapes = infer_constant_of_shape},
    {.name = "Dropout", .inputs = {1, 3}, .outputs = {1, 2}, .traits = kRandom, .expand = expand_dropout},
    {.name = "EyeLike", .types = type_like, .shapes = infer_eye_like, .expand = expand_eye_like},
    {.name = "Multinomial",
     .traits = kRandom,
     .types = type_or<DType::kInt32>,
     .shapes = infer_multinomial,
     .expand = expand_multinomial},
    {.name = "RandomNormal",
     .inputs = {0},
     .traits = kRandom,
     .types = type_or<DType::kFloat32>,
     .shapes = infer_random},
    {.name = "RandomNormalLike", .traits = kRandom, .types = type_like, .shapes = same_shape},
    {.name = "RandomUniform",
     .inputs = {0},
     .traits = kRandom,
     .types = type_or<DType::kFloat32>,
     .shapes = infer_random},
    {.name = "RandomUniformLike", .traits = kRandom, .types = type_like, .shapes = same_shape},
    {.name = "Range", .inputs = {3}, .shape_inputs = inputs_at(0, 1, 2), .shapes = infer_range},
};

}  // namespace

Family generators() { return kGeneratorsSchemas; }

}  // namespace doppio::operators
