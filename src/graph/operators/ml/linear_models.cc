// ai.onnx.ml's linear models and support vector machines.
//
// doppio.SquaredDistances(x [N,F], points [F,M]) -> [N,M]
//   It sums the differences' squares, since |x|^2 + |p|^2 - 2 x.p loses the small distances that matter.
// doppio.CouplePairs(probabilities [N,pairs]) -> [N,"classes"]
//   From the chance that i beats j, for each i < j, to one for each class, as libsvm does.
#include "graph/operators/families.h"
#include "graph/operators/ml/scores.h"
#include "graph/operators/rules.h"

namespace doppio::operators::ml {
namespace {

Term float_rows(Builder& builder, const Node& node) {
  return as_rows(Term(builder, node.input(0)).cast(DType::kFloat32));
}

Term linear_scores(const Term& x, const Attributes& attributes, int64_t count, std::string_view intercepts) {
  const Term scores =
      x.op("MatMul", {matrix_attribute(x, attributes, "coefficients", count).transpose({1, 0})});
  const Tensor bias = first_attribute(attributes, {intercepts});
  return bias ? scores + x.constant(bias) : scores;
}

Values expand_linear_regressor(Builder& builder, const Node& node) {
  const Term scores = linear_scores(float_rows(builder, node), node.attributes,
                                    node.attributes.integer("targets", 1), "intercepts");
  return {transform(scores, named_transform(node.attributes))};
}

Values expand_linear_classifier(Builder& builder, const Node& node) {
  const int64_t classes = class_labels(node.attributes).size();
  const bool has_one_score = classes == 2 && node.attributes.reals("intercepts").size() == 1;
  const Term scores =
      linear_scores(float_rows(builder, node), node.attributes, has_one_score ? 1 : classes, "intercepts");
  if (!has_one_score) return classify(node, scores);
  return classify_binary(node, scores, 0, named_transform(node.attributes) == Transform::kNone ? 1 : 0);
}

// The kernel's value for each row and support vector.
Term similarities(const Term& x, const Attributes& attributes, int64_t vector_count) {
  enum { kLinear, kPolynomial, kRadial, kSigmoid };
  const int kind = attributes.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  Attribute::Floats parameters = attributes.reals("kernel_params");
  parameters.resize(3);
  const float gamma = parameters[0];
  const Term vectors = matrix_attribute(x, attributes, "support_vectors", vector_count).transpose({1, 0});
  if (kind == kRadial) return (x.op("doppio.SquaredDistances", {vectors}) * -gamma).op("Exp");
  const Term products = x.op("MatMul", {vectors});
  if (kind == kLinear) return products;
  const Term shifted = products * gamma + parameters[1];
  return kind == kSigmoid ? shifted.op("Tanh") : shifted.op("Pow", {x.scalar(parameters[2])});
}

Values expand_svm_regressor(Builder& builder, const Node& node) {
  const Attributes& attributes = node.attributes;
  const Term x = float_rows(builder, node);
  const int64_t vector_count = attributes.integer("n_supports", 0);
  Term scores =
      linear_scores(vector_count > 0 ? similarities(x, attributes, vector_count) : x, attributes, 1, "rho");
  if (attributes.flag("one_class"))
    scores = scores.op("Greater", {x.scalar(0)}).where(x.scalar(1), x.scalar(-1));
  return {transform(scores, named_transform(attributes))};
}

// A decision for each pair of classes i < j, which is positive for i. The vectors of class i have their
// coefficients against j in row j - 1, and those of j theirs against i in row i.
Term pair_decisions(const Term& x, const Attributes& attributes, const Integers& vector_counts) {
  const int64_t classes = std::ssize(vector_counts);
  Integers starts = {0};
  for (const int64_t count : vector_counts) {
    if (count < 0) reject("vectors_per_class cannot be negative");
    starts.push_back(checked_add(starts.back(), count));
  }
  const Term kernel = similarities(x, attributes, starts.back());
  const Term coefficients = matrix_attribute(x, attributes, "coefficients", classes - 1).transpose({1, 0});
  const Tensor intercepts = required_attribute(attributes, {"rho"});
  if (coefficients.size(0) != starts.back() || intercepts.size() != classes * (classes - 1) / 2)
    reject("coefficients and rho do not suit {} classes with {} vectors", classes, starts.back());

  Values parts;
  Integers firsts;
  Integers seconds;
  for (int64_t own = 0; own < classes; ++own) {
    parts.push_back(kernel.slice(1, starts[own], starts[own + 1])
                        .op("MatMul", {coefficients.slice(0, starts[own], starts[own + 1])}));
    for (int64_t other = own + 1; other < classes; ++other) {
      firsts.push_back(own * (classes - 1) + other - 1);
      seconds.push_back(other * (classes - 1) + own);
    }
  }
  const Term sums = x.with(x.builder().op("Concat", parts, {{"axis", 1}}));
  return sums.gather(x.integers(firsts), 1) + sums.gather(x.integers(seconds), 1) + x.constant(intercepts);
}

Term count_votes(const Term& decisions, int64_t classes) {
  // For each class, the columns that say whether it beat each other class: wins of i, then wins of j.
  const int64_t pairs = classes * (classes - 1) / 2;
  std::vector<Integers> columns(classes);
  for (int64_t own = 0, pair = 0; own < classes; ++own) {
    for (int64_t other = own + 1; other < classes; ++other, ++pair) {
      columns[own].push_back(pair);
      columns[other].push_back(pairs + pair);
    }
  }
  Integers flat;
  for (const Integers& list : columns) flat.insert(flat.end(), list.begin(), list.end());
  const Term wins = decisions.op("Greater", {decisions.scalar(0)}).cast(DType::kFloat32);
  return wins.concat(wins.scalar(1) - wins, 1)
      .gather(wins.constant(Tensor::from(flat, {classes, classes - 1})), 1)
      .op("ReduceSum", {wins.integers({2})}, {{"keepdims", 0}});
}

// The votes choose the label, even where the probabilities would choose another.
Values expand_svm_classifier(Builder& builder, const Node& node) {
  const Attributes& attributes = node.attributes;
  const Term x = float_rows(builder, node);
  const Tensor labels = class_labels(attributes);
  const Integers vector_counts = attributes.integers("vectors_per_class", {});
  if (vector_counts.empty()) return classify(node, linear_scores(x, attributes, labels.size(), "rho"));
  if (std::ssize(vector_counts) != labels.size())
    reject("vectors_per_class must have an entry for each class");

  const Term decisions = pair_decisions(x, attributes, vector_counts);
  Term scores = labels.size() == 2 ? decisions.op("Neg").concat(decisions, 1) : decisions;
  if (const Tensor slopes = first_attribute(attributes, {"prob_a"})) {
    const Term logits =
        decisions * x.constant(slopes) + x.constant(required_attribute(attributes, {"prob_b"}));
    scores = logits.op("Neg").op("Sigmoid").op("doppio.CouplePairs", {}, {{"classes", labels.size()}});
  }
  return outputs_for(node, {x.constant(labels).gather(best_class(count_votes(decisions, labels.size())), 0),
                            transform(scores, named_transform(attributes))});
}

Values expand_distances(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term squares = in[0].op("doppio.SquaredDistances", {in[1].transpose({1, 0})});
  return {node.attributes.choice("metric", {"sqeuclidean", "euclidean"}) == 0 ? squares : squares.op("Sqrt")};
}

void infer_squared_distances(Inference& node) {
  unify(node.shape(0, 2)[1], node.shape(1, 2)[0], "the numbers of features");
  node.set_shape({node.shape(0)[0], node.shape(1)[1]});
}

void infer_couple_pairs(Inference& node) {
  const Dim classes = positive_attribute(node.attributes(), "classes");
  unify(node.shape(0, 2)[1], classes * (classes - 1) / 2, "the numbers of pairs");
  node.set_shape({node.shape(0)[0], classes});
}

constexpr Schema kLinearModelSchemas[] = {
    {.name = "ai.onnx.ml.LinearClassifier", .outputs = {1, 2}, .expand = expand_linear_classifier},
    {.name = "ai.onnx.ml.LinearRegressor", .expand = expand_linear_regressor},
    {.name = "ai.onnx.ml.SVMClassifier", .outputs = {1, 2}, .expand = expand_svm_classifier},
    {.name = "ai.onnx.ml.SVMRegressor", .expand = expand_svm_regressor},
    {.name = "com.microsoft.CDist", .inputs = {2}, .expand = expand_distances},
    {.name = "doppio.CouplePairs", .shapes = infer_couple_pairs},
    {.name = "doppio.SquaredDistances", .inputs = {2}, .shapes = infer_squared_distances},
};

}  // namespace
}  // namespace doppio::operators::ml

doppio::operators::Family doppio::operators::linear_models() { return ml::kLinearModelSchemas; }
