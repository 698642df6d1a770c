// Norms over the last axis that exporters spell out:
//   RMS norm   = x / sqrt(mean(x^2) + epsilon)
//   layer norm = the RMS norm of x - mean(x)
#include "graph/passes/fusions.h"

namespace doppio::fusions {
namespace {

using namespace pattern;

// x, if `value` is its mean over the last axis.
Value* averaged(const Value* value) {
  const Node* mean = made_by(value, "ReduceMean");
  if (mean == nullptr || !mean->attributes.flag("keepdims", true)) return nullptr;
  const int rank = mean->input(0)->rank();
  return constant_axes(*mean, 1, rank) == Integers{rank - 1} ? mean->input(0) : nullptr;
}

bool is_square_of(const Value* value, const Value* x) {
  if (const Node* power = made_by(value, "Pow"))
    return power->input(0) == x && scalar_beside(power->input(1), x) == 2.0;
  const Node* product = made_by(value, "Mul");
  return product != nullptr && product->input(0) == x && product->input(1) == x;
}

// y, if `value` is 1 / y.
Value* inverted(const Value* value) {
  const Node* quotient = made_by(value, "Div");
  if (quotient != nullptr && scalar_beside(quotient->input(0), quotient->input(1)) == 1.0)
    return quotient->input(1);
  return argument_of(value, "Reciprocal");
}

Values fuse_quotient(Builder& builder, Value* x, const Value* divisor) {
  const WithScalar sum = with_scalar(argument_of(divisor, "Sqrt"), "Add");
  if (!is_square_of(averaged(sum.operand), x) || !x->dim(-1).is_known()) return {};

  Value* ones = builder.op("Expand", {builder.scalar(1, x->dtype), builder.integers({x->dim(-1).value()})});
  const Attributes attributes = {{"axis", -1}, {"epsilon", static_cast<float>(sum.scalar)}};
  const Node* difference = made_by(x, "Sub");
  if (difference != nullptr && averaged(difference->input(1)) == difference->input(0)) {
    return {builder.op("LayerNormalization", {difference->input(0), ones}, attributes)};
  }
  return {builder.op("RMSNormalization", {x, ones}, attributes)};
}

const Node* last_axis_norm(const Value* value) {
  const Node* norm = made_only_for_this(value, "LayerNormalization");
  if (norm == nullptr) norm = made_only_for_this(value, "RMSNormalization");
  if (norm == nullptr || norm->input(1)->dtype != value->dtype || !norm->input(1)->constant) return nullptr;
  const int64_t axis = norm->attributes.integer("axis", -1);
  return axis == -1 || axis == value->rank() - 1 ? norm : nullptr;
}

}  // namespace

Values fuse_norm(Builder& builder, const Node& node) {
  if (!is_fusable(node.outputs[0])) return {};
  if (node.is("Div")) return fuse_quotient(builder, node.input(0), node.input(1));
  for (size_t side = 0; node.is("Mul") && side < 2; ++side) {
    Values fused = fuse_quotient(builder, node.input(side), inverted(node.input(1 - side)));
    if (!fused.empty()) return fused;
  }
  return {};
}

// With d = x - max(x): d - log(sum(exp(d))). The sum is just above 1 where one class is nearly certain, and
// the operator keeps the digits that rounding it would lose.
Values fuse_log_softmax(Builder& builder, const Node& node) {
  const Node* shifted = node.is("Sub") ? made_by(node.input(0), "Sub") : nullptr;
  if (shifted == nullptr) return {};
  Value* x = shifted->input(0);
  const Node* largest = made_by(shifted->input(1), "ReduceMax");
  const Node* sum = made_by(argument_of(node.input(1), "Log"), "ReduceSum");
  if (largest == nullptr || sum == nullptr || largest->input(0) != x ||
      argument_of(sum->input(0), "Exp") != node.input(0) || !largest->attributes.flag("keepdims", true) ||
      !sum->attributes.flag("keepdims", true)) {
    return {};
  }
  const std::optional<Integers> axes = constant_axes(*largest, 1, x->rank());
  if (!axes || axes->size() != 1 || axes != constant_axes(*sum, 1, x->rank())) return {};
  return {builder.op("LogSoftmax", {x}, {{"axis", axes->front()}})};
}

Values absorb_norm_weights(Builder& builder, const Node& node) {
  if ((!node.is("Mul") && !node.is("Add")) || !is_fusable(node.outputs[0])) return {};
  for (size_t side = 0; side < 2; ++side) {
    const Value* normalized = node.input(side);
    const Node* norm = last_axis_norm(normalized);
    if (norm == nullptr || norm->input(2) != nullptr || (node.is("Add") && !norm->is("LayerNormalization")))
      continue;

    Value* weights = per_channel(builder, node.input(1 - side), normalized, normalized->dim(-1));
    if (weights == nullptr) continue;
    Values inputs = {norm->input(0), norm->input(1), weights};
    if (node.is("Mul")) inputs = {norm->input(0), builder.op("Mul", {norm->input(1), weights})};
    return {builder.op(norm->op(), inputs, norm->attributes)};
  }
  return {};
}

}  // namespace doppio::fusions
