// The gradients of element-wise operators and reductions.
#include <numbers>

#include "graph/operators/backward.h"
#include "graph/operators/rules.h"
#include "train/gradients.h"

namespace doppio::train {
namespace {

// For an operator whose slope is zero wherever it has one.
void flat(Backward& /*node*/) {}

void same(Backward& node) { node.give(0, node.gradient()); }

// `kSlope` takes the operator's input and its result.
template <Term (*kSlope)(const Term& x, const Term& y, const Attributes&)>
void unary(Backward& node) {
  const Term slope = kSlope(node.input(0).widened(), node.output().widened(), node.attributes());
  node.give(0, node.gradient().widened() * slope);
}

Term is_positive(const Term& x) { return x.op("Greater", {x.scalar(0)}); }

Term abs_slope(const Term& x, const Term&, const Attributes&) { return x.op("Sign"); }
Term cos_slope(const Term& x, const Term&, const Attributes&) { return x.op("Sin") * -1.0; }
Term sin_slope(const Term& x, const Term&, const Attributes&) { return x.op("Cos"); }
Term exp_slope(const Term&, const Term& y, const Attributes&) { return y; }
Term log_slope(const Term& x, const Term&, const Attributes&) { return x.scalar(1) / x; }
Term reciprocal_slope(const Term&, const Term& y, const Attributes&) { return y * y * -1.0; }
Term sqrt_slope(const Term&, const Term& y, const Attributes&) { return y.scalar(0.5) / y; }
Term softplus_slope(const Term& x, const Term&, const Attributes&) { return x.op("Sigmoid"); }

Term erf_slope(const Term& x, const Term&, const Attributes&) {
  return (x * x * -1.0).op("Exp") * (2 * std::numbers::inv_sqrtpi);
}

Term elu_slope(const Term& x, const Term& y, const Attributes& attributes) {
  return is_positive(x).where(x.scalar(1), y + attributes.real("alpha", 1));
}

Term mish_slope(const Term& x, const Term&, const Attributes&) {
  const Term gate = x.op("Softplus").op("Tanh");
  return gate + x * x.op("Sigmoid") * (x.scalar(1) - gate * gate);
}

void activation(Backward& node) {
  const std::optional<Activation> function = Activation::of(node.node());
  if (!function) fail(Fault::kUnsupported, "its bounds are not constant, so it has no gradient");
  Attributes attributes;
  function->write(attributes);
  const Term value = gradient_reads_result(function->kind) ? node.output() : node.input(0);
  node.give(0, node.gradient().op("doppio.ActivationGradient", {value}, attributes));
}

void negate(Backward& node) { node.give(0, node.gradient() * -1.0); }

void add(Backward& node) {
  node.give(0, node.gradient());
  node.give(1, node.gradient());
}

void subtract(Backward& node) {
  node.give(0, node.gradient());
  if (node.wants(1)) node.give(1, sum_to(node.gradient(), node.input(1).shape()) * -1.0);
}

void multiply(Backward& node) {
  node.give(0, node.gradient() * node.input(1));
  node.give(1, node.gradient() * node.input(0));
}

void divide(Backward& node) {
  const Term quotient = node.gradient() / node.input(1);
  node.give(0, quotient);
  if (node.wants(1)) node.give(1, sum_to(quotient * node.output(), node.input(1).shape()) * -1.0);
}

void power(Backward& node) {
  const Term base = node.input(0);
  const Term exponent = node.input(1).cast_like(base);
  const Term lower = exponent->scalar() == 2.0   ? base
                     : exponent->scalar() == 3.0 ? base * base
                                                 : base.op("Pow", {exponent - 1.0});
  node.give(0, node.gradient() * lower * exponent);
  if (node.wants(1)) node.give(1, node.gradient() * node.output() * base.op("Log"));
}

void parametric_relu(Backward& node) {
  const Term x = node.input(0);
  const Term gradient = node.gradient();
  node.give(0, is_positive(x).where(gradient, gradient * node.input(1)));
  node.give(1, is_positive(x).where(x.scalar(0), gradient * x));
}

void choose(Backward& node) {
  const Term zero = node.gradient().scalar(0);
  node.give(1, node.input(0).where(node.gradient(), zero));
  node.give(2, node.input(0).where(zero, node.gradient()));
}

// Operands that tie share the gradient, as in PyTorch.
void extremum(Backward& node) {
  std::vector<Term> wins;
  for (size_t index = 0; index < node.node().inputs.size(); ++index)
    wins.push_back(node.input(index).op("Equal", {node.output()}).cast_like(node.output()));
  Term count = wins[0];
  for (const Term& other : std::span(wins).subspan(1)) count = count + other;
  for (size_t index = 0; index < wins.size(); ++index)
    node.give(index, node.gradient() / count * wins[index]);
}

Integers reduced_axes(const Backward& node) {
  const int rank = node.input(0)->rank();
  const Integers axes = node.node().input(1) != nullptr ? node.constant(1) : Integers();
  if (!axes.empty() || node.attributes().flag("noop_with_empty_axes"))
    return operators::normalize_axes(axes, rank);
  return operators::count_up(0, rank);
}

// A reduction's result, or its gradient, with the axes that it may have dropped.
Term with_reduced_axes(const Backward& node, const Term& term) {
  Shape shape = node.input(0).shape();
  for (const int64_t axis : reduced_axes(node)) shape[axis] = 1;
  return term.reshape(shape);
}

void sum(Backward& node) {
  const Shape shape = node.input(0).shape();
  Term gradient = with_reduced_axes(node, node.gradient());
  if (node.node().is("ReduceMean")) {
    const auto count =
        static_cast<double>(element_count(shape)) / static_cast<double>(element_count(gradient.shape()));
    gradient = (gradient.widened() / count).cast_like(gradient);
  }
  node.give(0, gradient.expand(shape));
}

void reduce_extremum(Backward& node) {
  const Term x = node.input(0);
  const Term wins = x.op("Equal", {with_reduced_axes(node, node.output())}).cast_like(x);
  node.give(0,
            with_reduced_axes(node, node.gradient()) / wins.reduce("ReduceSum", reduced_axes(node)) * wins);
}

void running_sum(Backward& node) {
  Attributes attributes = node.attributes();
  attributes.set({"reverse", attributes.flag("reverse") ? 0 : 1});
  node.give(0, node.gradient().op("CumSum", {node.input(1)}, attributes));
}

void softmax(Backward& node) {
  node.give(0, node.gradient().op("doppio.SoftmaxGradient", {node.output()}, node.attributes()));
}

void log_softmax(Backward& node) {
  const Term total = node.gradient().reduce("ReduceSum", {node.attributes().integer("axis", -1)});
  node.give(0, node.gradient() - node.output().op("Exp") * total);
}

constexpr GradientRule kArithmeticRules[] = {
    {"Abs", unary<abs_slope>},
    {"Add", add},
    {"Cast", same},
    {"Ceil", flat},
    {"Clip", activation},
    {"Cos", unary<cos_slope>},
    {"CumSum", running_sum},
    {"Div", divide},
    {"Elu", unary<elu_slope>},
    {"Erf", unary<erf_slope>},
    {"Exp", unary<exp_slope>},
    {"Floor", flat},
    {"Gelu", activation},
    {"HardSigmoid", activation},
    {"HardSwish", activation},
    {"LeakyRelu", activation},
    {"Log", unary<log_slope>},
    {"LogSoftmax", log_softmax},
    {"Max", extremum},
    {"Min", extremum},
    {"Mish", unary<mish_slope>},
    {"Mul", multiply},
    {"Neg", negate},
    {"PRelu", parametric_relu},
    {"Pow", power},
    {"Reciprocal", unary<reciprocal_slope>},
    {"ReduceMax", reduce_extremum},
    {"ReduceMean", sum},
    {"ReduceMin", reduce_extremum},
    {"ReduceSum", sum},
    {"Relu", activation},
    {"Round", flat},
    {"Sigmoid", activation},
    {"Sign", flat},
    {"Sin", unary<sin_slope>},
    {"Softmax", softmax},
    {"Softplus", unary<softplus_slope>},
    {"Sqrt", unary<sqrt_slope>},
    {"Sub", subtract},
    {"Swish", activation},
    {"Tanh", activation},
    {"Where", choose},
    // doppio.BatchNorm's rule covers it.
    {"doppio.Moments", flat},
    {"doppio.Ternary", same},
};

}  // namespace

GradientRules arithmetic_gradients() { return kArithmeticRules; }

}  // namespace doppio::train
