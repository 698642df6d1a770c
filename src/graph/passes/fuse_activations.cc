// Activations that exporters spell out as a product of x and a gate:
//   GELU       = x/2 (1 + erf(x / sqrt 2)), or x/2 (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3)))
//   Swish      = x sigmoid(alpha x)
//   hard Swish = x hard_sigmoid(x)
#include <numbers>

#include "graph/activation.h"
#include "graph/passes/fusions.h"

namespace doppio::fusions {
namespace {

using namespace pattern;
using Kind = Activation::Kind;

// A product, however its multiplications are ordered and nested.
class Product {
 public:
  explicit Product(Value* value) { add(value, kMostDepth); }

  // The root of a pattern may have any number of readers.
  explicit Product(const Node& multiplication) {
    for (Value* input : multiplication.inputs) add(input, kMostDepth, multiplication.outputs[0]);
  }

  const Values& factors() const { return factors_; }
  double coefficient() const { return coefficient_; }

  bool is(double coefficient, const Values& factors) const {
    return factors_ == factors && is_close(coefficient_, coefficient, factors[0]->dtype);
  }

 private:
  static constexpr int kMostDepth = 3;

  void add(Value* value, int depth, const Value* result = nullptr) {
    const Node* power = made_only_for_this(value, "Pow");
    const Node* multiplication = made_only_for_this(value, "Mul");
    if (const auto scalar = scalar_beside(value, result)) {
      coefficient_ *= *scalar;
    } else if (const WithScalar scaled = as_scaled(value); scaled.operand != nullptr && depth > 0) {
      coefficient_ *= scaled.scalar;
      add(scaled.operand, depth - 1);
    } else if (multiplication != nullptr && depth > 0) {
      for (Value* input : multiplication->inputs) add(input, depth - 1);
    } else if (power != nullptr && scalar_beside(power->input(1), power->input(0)) == 3.0) {
      factors_.insert(factors_.end(), 3, power->input(0));
    } else {
      factors_.push_back(value);
    }
  }

  Values factors_;
  double coefficient_ = 1;
};

bool is_tanh_gelu_argument(Value* argument, Value* x) {
  constexpr double kCubicWeight = 0.044715;
  const Product outer(argument);
  const Node* sum = outer.factors().size() == 1 ? made_by(outer.factors()[0], "Add") : nullptr;
  if (sum == nullptr || !outer.is(std::numbers::sqrt2 * std::numbers::inv_sqrtpi, outer.factors()))
    return false;
  Value* cubic = sum->input(0) == x ? sum->input(1) : sum->input(1) == x ? sum->input(0) : nullptr;
  return cubic != nullptr && Product(cubic).is(kCubicWeight, {x, x, x});
}

std::optional<Activation> match_gate(Value* x, const Value* gate, double coefficient) {
  if (const WithScalar sum = with_scalar(gate, "Add"); coefficient == 0.5 && sum.scalar == 1) {
    Value* erf = argument_of(sum.operand, "Erf");
    Value* tanh = argument_of(sum.operand, "Tanh");
    if (erf != nullptr && Product(erf).is(1 / std::numbers::sqrt2, {x})) return Activation{Kind::kGelu};
    if (tanh != nullptr && is_tanh_gelu_argument(tanh, x)) return Activation{Kind::kGeluTanh};
  }
  if (coefficient != 1) return std::nullopt;

  if (Value* argument = argument_of(gate, "Sigmoid")) {
    const Product scaled(argument);
    if (scaled.factors() == Values{x})
      return Activation{Kind::kSwish, static_cast<float>(scaled.coefficient())};
  }
  if (argument_of(gate, "HardSigmoid") == x) {
    const std::optional<Activation> hard = Activation::of(*gate->producer);
    if (hard && is_close(hard->alpha, 1.0 / 6, x->dtype) && hard->beta == 0.5F)
      return Activation{Kind::kHardSwish};
  }
  return std::nullopt;
}

}  // namespace

Values fuse_activation(Builder& builder, const Node& node) {
  if (!node.is("Mul") || !is_fusable(node.outputs[0])) return {};
  const Product product(node);
  for (size_t side = 0; product.factors().size() == 2 && side < 2; ++side) {
    Value* x = product.factors()[side];
    const std::optional<Activation> activation =
        match_gate(x, product.factors()[1 - side], product.coefficient());
    if (activation && x->rank() == node.outputs[0]->rank()) return {activation->apply(builder, x)};
  }
  return {};
}

}  // namespace doppio::fusions
