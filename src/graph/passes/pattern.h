// The words that rules are written in. Each takes null and then matches nothing, so they chain.
#pragma once

#include "graph/passes/passes.h"

namespace doppio::pattern {

// The node that makes `value` as its first output, if that is an `op`.
const Node* made_by(const Value* value, std::string_view op);

// The same, but only if one node alone reads `value`, so that absorbing it leaves no work behind.
const Node* made_only_for_this(const Value* value, std::string_view op);

// The first input of the `op` that makes `value`.
Value* argument_of(const Value* value, std::string_view op);

// Fused operators hold their constants as float32, so they take that and narrower types.
bool is_fusable(const Value* value);

bool has_one_element(const Value* value);

// Whether a QuantizeLinear or DequantizeLinear has one scale and zero point for its whole tensor.
bool has_one_scale(const Node& node);

// The number in `constant`, if it has one element and does not add dimensions to `operand`.
std::optional<double> scalar_beside(const Value* constant, const Value* operand);

// The operands of a commutative `op` that makes `value`, where the second is such a scalar.
struct WithScalar {
  Value* operand = nullptr;
  double scalar = 0;
};
WithScalar with_scalar(const Value* value, std::string_view op);

// `value` as operand times scalar, through one Mul or Div that is made only for this; otherwise a null
// operand.
WithScalar as_scaled(const Value* value);

// Whether a constant is `wanted`, as nearly as an exporter would write it in this dtype.
bool is_close(double found, double wanted, DType dtype);

// A constant that, beside `operand`, varies at most along the last axis, which has `channels` elements:
// those elements. Otherwise null.
Value* per_channel(Builder& builder, Value* constant, const Value* operand, Dim channels);

// The constant, normalised axes in input `index`, for a tensor of this rank.
std::optional<Integers> constant_axes(const Node& node, size_t index, int rank);

// The value that a Transpose makes `value` from, and its permutation; otherwise a null source.
struct Transposed {
  Value* source = nullptr;
  Integers permutation;
};
Transposed as_transposed(const Value* value);

// Transposes `value`, merging with the Transpose that made it.
Value* transpose(Builder& builder, Value* value, const Integers& permutation);

}  // namespace doppio::pattern
