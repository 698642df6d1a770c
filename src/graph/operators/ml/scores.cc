#include "graph/operators/ml/scores.h"

#include <numbers>

namespace doppio::operators::ml {
namespace {

// A score of zero stands for a class that is absent.
Term softmax_of_nonzero(const Term& scores) {
  constexpr double kLeast = 1e-7;
  const Term powers = (scores - scores.reduce("ReduceMax", {-1})).op("Exp");
  const Term kept = scores.op("Abs").op("Greater", {scores.scalar(kLeast)}).where(powers, scores.scalar(0));
  return kept / kept.reduce("ReduceSum", {-1});
}

// sqrt(2) erfinv(2 p - 1), by Winitzki's approximation, which the operators' expected values have.
Term probit(const Term& probability) {
  constexpr double kA = 0.147;
  const Term x = probability * 2.0 - 1.0;
  const Term logarithm = ((x.scalar(1) - x) * (x + 1.0)).op("Log");
  const Term middle = logarithm * 0.5 + 2 / (std::numbers::pi * kA);
  return x.op("Sign") * ((middle * middle - logarithm / kA).op("Sqrt") - middle).op("Sqrt") *
         std::numbers::sqrt2;
}

Values with_labels(const Node& node, const Term& classes, const Term& scores) {
  const Term labels = scores.constant(class_labels(node.attributes)).gather(classes, 0);
  return outputs_for(node,
                     {labels, transform(scores, named_transform(node.attributes)).cast(DType::kFloat32)});
}

}  // namespace

Term as_rows(const Term& x) { return x->rank() >= 2 ? x : x.op("doppio.Rows"); }

Tensor first_attribute(const Attributes& attributes, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const Attribute* attribute = attributes.find(name);
    const Tensor values = attribute != nullptr ? attribute->to_tensor() : Tensor();
    if (values && values.size() > 0) return values.aligned().reshaped({values.size()});
  }
  return {};
}

Tensor required_attribute(const Attributes& attributes, std::initializer_list<std::string_view> names) {
  Tensor values = first_attribute(attributes, names);
  if (!values) reject("attribute \"{}\" is missing or empty", *names.begin());
  return values;
}

Tensor class_labels(const Attributes& attributes) {
  return required_attribute(attributes, {"classlabels_strings", "classlabels_int64s", "classlabels_ints"});
}

Term matrix_attribute(const Term& any, const Attributes& attributes, std::string_view name, int64_t rows) {
  const Attribute::Floats values = attributes.reals(name);
  if (rows < 1 || values.empty() || std::ssize(values) % rows != 0)
    reject("attribute \"{}\" has {} numbers, which do not make {} rows", name, values.size(), rows);
  return any.constant(Tensor::from(values, {rows, std::ssize(values) / rows}));
}

Transform named_transform(const Attributes& attributes) {
  return static_cast<Transform>(
      attributes.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}));
}

Term transform(const Term& scores, Transform kind) {
  switch (kind) {
    case Transform::kNone:
      return scores;
    case Transform::kSoftmax:
      return scores.op("Softmax");
    case Transform::kLogistic:
      return scores.op("Sigmoid");
    case Transform::kSoftmaxZero:
      return softmax_of_nonzero(scores);
    case Transform::kProbit:
      return probit(scores);
  }
  reject("there is no post_transform {}", static_cast<int>(kind));
}

Term best_class(const Term& scores) { return scores.op("ArgMax", {}, {{"axis", -1}, {"keepdims", 0}}); }

Values classify(const Node& node, const Term& scores) {
  return with_labels(node, best_class(scores), scores);
}

Values classify_binary(const Node& node, const Term& score, double threshold, double total) {
  const Term classes = score.op("Greater", {score.scalar(threshold)}).cast(DType::kInt64).reshape({-1});
  return with_labels(node, classes, (score.scalar(total) - score).concat(score, -1));
}

}  // namespace doppio::operators::ml
