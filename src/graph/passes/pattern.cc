#include "graph/passes/pattern.h"

#include <cmath>

#include "graph/permutation.h"

namespace doppio::pattern {

const Node* made_by(const Value* value, std::string_view op) {
  const Node* producer = value != nullptr ? value->producer : nullptr;
  return producer != nullptr && producer->is(op) && producer->outputs[0] == value ? producer : nullptr;
}

const Node* made_only_for_this(const Value* value, std::string_view op) {
  const Node* producer = made_by(value, op);
  if (producer == nullptr) return nullptr;
  int readers = 0;
  for (const Value* output : producer->outputs) readers += output->reader_count;
  return readers == 1 ? producer : nullptr;
}

Value* argument_of(const Value* value, std::string_view op) {
  const Node* producer = made_by(value, op);
  return producer != nullptr ? producer->input(0) : nullptr;
}

bool is_fusable(const Value* value) {
  return value != nullptr && (value->dtype == DType::kFloat32 || value->dtype == DType::kFloat16 ||
                              value->dtype == DType::kBfloat16);
}

bool has_one_element(const Value* value) { return value->shape && product(*value->shape).is(1); }

bool has_one_scale(const Node& node) {
  return has_one_element(node.input(1)) && (node.input(2) == nullptr || has_one_element(node.input(2)));
}

std::optional<double> scalar_beside(const Value* constant, const Value* operand) {
  if (constant == nullptr || operand == nullptr || constant->rank() > std::max(operand->rank(), 0))
    return std::nullopt;
  return constant->scalar();
}

WithScalar with_scalar(const Value* value, std::string_view op) {
  const Node* node = made_by(value, op);
  for (size_t side = 0; node != nullptr && side < 2; ++side) {
    if (const auto scalar = scalar_beside(node->input(1 - side), node->input(side)))
      return {node->input(side), *scalar};
  }
  return {};
}

WithScalar as_scaled(const Value* value) {
  WithScalar scaled;
  if (made_only_for_this(value, "Mul") != nullptr) scaled = with_scalar(value, "Mul");
  if (const Node* quotient = made_only_for_this(value, "Div")) {
    const std::optional<double> divisor = scalar_beside(quotient->input(1), quotient->input(0));
    if (divisor && *divisor != 0) scaled = {quotient->input(0), 1 / *divisor};
  }
  return std::isfinite(scaled.scalar) ? scaled : WithScalar();
}

bool is_close(double found, double wanted, DType dtype) {
  const double tolerance = dtype == DType::kFloat32 ? 2e-6 : dtype == DType::kFloat16 ? 1e-3 : 8e-3;
  return std::fabs(found - wanted) <= tolerance * std::fabs(wanted);
}

Value* per_channel(Builder& builder, Value* constant, const Value* operand, Dim channels) {
  const Value* stored =
      constant != nullptr && made_by(constant, "Cast") != nullptr ? constant->producer->input(0) : constant;
  if (stored != nullptr && stored->is_state && constant->dtype == operand->dtype &&
      constant->shape == Dims{channels})
    return constant;
  if (constant == nullptr || !constant->constant || constant->dtype != operand->dtype ||
      !channels.is_known() || constant->rank() > std::max(operand->rank(), 1)) {
    return nullptr;
  }
  const int64_t size = constant->constant.size();
  if (size != 1 && (size != channels.value() || !constant->dim(-1).is(size))) return nullptr;
  Value* flat = builder.reshape(constant, {size});
  return size == channels.value() ? flat : builder.op("Expand", {flat, builder.integers({channels.value()})});
}

std::optional<Integers> constant_axes(const Node& node, size_t index, int rank) {
  const Value* input = node.input(index);
  if (input == nullptr || !input->constant || rank < 0) return std::nullopt;
  Integers axes = input->constant.to_integers();
  for (int64_t& axis : axes) axis = normalize_axis(axis, rank);
  return axes;
}

Transposed as_transposed(const Value* value) {
  const Node* node = made_by(value, "Transpose");
  if (node == nullptr) return {};
  const bool is_explicit = node->attributes.has("perm");
  const int rank = is_explicit ? static_cast<int>(node->attributes.integers("perm").size()) : value->rank();
  if (rank < 0) return {};
  return {node->input(0), permutation_of(node->attributes, rank)};
}

Value* transpose(Builder& builder, Value* value, const Integers& permutation) {
  const Transposed inner = as_transposed(value);
  if (inner.source == nullptr) return builder.transpose(value, permutation);
  return builder.transpose(inner.source, compose(inner.permutation, permutation));
}

}  // namespace doppio::pattern
