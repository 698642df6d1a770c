// A value together with its builder, so that an expansion reads like its formula.
#pragma once

#include "graph/builder.h"

namespace doppio::operators {

// A term for an omitted input converts to null; anything else that is done with it is rejected.
class Term {
 public:
  Term(Builder& builder, Value* value) : builder_(&builder), value_(value) {}

  operator Value*() const { return value_; }
  Value* operator->() const;

  Builder& builder() const { return *builder_; }

  // Another value in the same graph.
  Term with(Value* value) const { return {*builder_, value}; }

  // Applies an operator to this term, and then `others`.
  Term op(std::string_view name) const;
  Term op(std::string_view name, std::initializer_list<Value*> others) const;
  Term op(std::string_view name, std::initializer_list<Value*> others, const Attributes& attributes) const;

  // Constants: any tensor, a scalar of this term's dtype, and int64 ones.
  Term constant(const Tensor& tensor) const { return with(builder_->constant(tensor)); }
  Term scalar(double value) const;
  Term integer(int64_t value) const;
  Term integers(const Integers& values) const;

  // The int64 vector 0, 1, ... count - 1.
  Term positions(int64_t count) const;

  // Only for expansions that are made while planning.
  Shape shape() const { return shape_of(operator->()); }
  int64_t size(int axis) const;

  // One dimension as an int64 vector of one element, whether or not it is known yet.
  Term dimension(int axis) const;

  Term cast(DType dtype) const;
  Term cast_like(Value* other) const;

  // As float32 if it is a narrower floating-point type.
  Term widened() const;

  Term reshape(const Shape& shape) const;
  Term transpose(const Integers& permutation) const;
  Term transpose_matrices() const;  // Swaps the last two axes, if there are two.
  Term expand(const Shape& shape) const;
  Term unsqueeze(const Integers& axes) const;
  Term slice(int64_t axis, int64_t begin, int64_t end, int64_t step = 1) const;
  Term gather(Value* indices, int64_t axis) const;
  Term concat(Value* other, int64_t axis) const;

  // Reshape as ONNX reads it, where a zero keeps the input's size.
  Term reshape_keeping(const Integers& shape) const { return op("Reshape", {integers(shape)}); }

  // A Reduce operator that keeps its axes, and does nothing if there are none.
  Term reduce(std::string_view name, const Integers& axes) const;

  // This term is the condition.
  Term where(Value* if_true, Value* if_false) const { return op("Where", {if_true, if_false}); }

 private:
  Builder* builder_;
  Value* value_;
};

// A node's inputs as terms.
class Terms {
 public:
  Terms(Builder& builder, const Node& node) : builder_(builder), node_(node) {}

  Term operator[](size_t index) const { return {builder_, node_.input(index)}; }
  bool has(size_t index) const { return node_.input(index) != nullptr; }

 private:
  Builder& builder_;
  const Node& node_;
};

Term operator+(const Term& left, Value* right);
Term operator-(const Term& left, Value* right);
Term operator*(const Term& left, Value* right);
Term operator/(const Term& left, Value* right);

// These return `left` itself if the number changes nothing.
Term operator+(const Term& left, double right);
Term operator-(const Term& left, double right);
Term operator*(const Term& left, double right);
Term operator/(const Term& left, double right);

// The expansion of an operator that is another domain's name for one of ONNX's.
Values expand_to_default_domain(Builder& builder, const Node& node);

// These fail if the node has an input from that position on, or a positive attribute of one of those names.
void refuse_inputs_from(const Node& node, size_t first);
void refuse_flags(const Node& node, std::initializer_list<const char*> names);

// Cuts or pads `values` to one for each of the node's outputs.
Values outputs_for(const Node& node, Values values);

}  // namespace doppio::operators
