#include "graph/operators/term.h"

#include "graph/permutation.h"

namespace doppio::operators {

Value* Term::operator->() const {
  if (value_ == nullptr) reject("a required input is missing");
  return value_;
}

Term Term::op(std::string_view name) const { return op(name, {}, {}); }

Term Term::op(std::string_view name, std::initializer_list<Value*> others) const {
  return op(name, others, {});
}

Term Term::op(std::string_view name, std::initializer_list<Value*> others,
              const Attributes& attributes) const {
  Values inputs = {operator->()};
  inputs.insert(inputs.end(), others);
  while (inputs.back() == nullptr) inputs.pop_back();
  return with(builder_->op(name, std::move(inputs), attributes));
}

Term Term::scalar(double value) const {
  const DType dtype = (*this)->dtype;
  if (dtype != DType::kUndefined) return with(builder_->scalar(value, dtype));
  return with(builder_->scalar(value, DType::kFloat64)).cast_like(value_);
}

Term Term::integer(int64_t value) const {
  return with(builder_->constant(Tensor::from(Integers{value}, {})));
}

Term Term::integers(const Integers& values) const { return with(builder_->integers(values)); }

Term Term::positions(int64_t count) const { return integer(0).op("Range", {integer(count), integer(1)}); }

int64_t Term::size(int axis) const {
  const Shape sizes = shape();
  return sizes[normalize_axis(axis, std::ssize(sizes))];
}

Term Term::dimension(int axis) const {
  const Dim size = (*this)->dim(axis);
  return size.is_known() ? integers({size.value()}) : op("Shape").gather(integers({axis}), 0);
}

Term Term::cast(DType dtype) const { return with(builder_->cast(operator->(), dtype)); }

Term Term::cast_like(Value* other) const {
  const DType dtype = with(other)->dtype;
  return dtype == DType::kUndefined ? op("doppio.CastLike", {other}) : cast(dtype);
}

Term Term::widened() const {
  const DType dtype = (*this)->dtype;
  return is_floating(dtype) && bit_count(dtype) < 32 ? cast(DType::kFloat32) : *this;
}

Term Term::reshape(const Shape& shape) const { return with(builder_->reshape(operator->(), shape)); }

Term Term::transpose(const Integers& permutation) const {
  return with(builder_->transpose(operator->(), permutation));
}

Term Term::transpose_matrices() const {
  const int rank = (*this)->rank();
  if (rank < 0) fail(Fault::kUnsupported, "the input's rank must be known at load");
  Integers permutation = identity_permutation(rank);
  if (rank > 1) std::swap(permutation[rank - 1], permutation[rank - 2]);
  return transpose(permutation);
}

Term Term::expand(const Shape& shape) const {
  return (*this)->shape == to_dims(shape) ? *this : op("Expand", {integers(shape)});
}

Term Term::unsqueeze(const Integers& axes) const {
  return axes.empty() ? *this : op("Unsqueeze", {integers(axes)});
}

Term Term::slice(int64_t axis, int64_t begin, int64_t end, int64_t step) const {
  return op("Slice", {integers({begin}), integers({end}), integers({axis}), integers({step})});
}

Term Term::gather(Value* indices, int64_t axis) const { return op("Gather", {indices}, {{"axis", axis}}); }

Term Term::concat(Value* other, int64_t axis) const { return op("Concat", {other}, {{"axis", axis}}); }

Term Term::reduce(std::string_view name, const Integers& axes) const {
  return axes.empty() ? *this : op(name, {integers(axes)});
}

Term operator+(const Term& left, Value* right) { return left.op("Add", {right}); }
Term operator-(const Term& left, Value* right) { return left.op("Sub", {right}); }
Term operator*(const Term& left, Value* right) { return left.op("Mul", {right}); }
Term operator/(const Term& left, Value* right) { return left.op("Div", {right}); }

Term operator+(const Term& left, double right) { return right == 0 ? left : left + left.scalar(right); }
Term operator-(const Term& left, double right) { return right == 0 ? left : left - left.scalar(right); }
Term operator*(const Term& left, double right) { return right == 1 ? left : left * left.scalar(right); }
Term operator/(const Term& left, double right) { return right == 1 ? left : left / left.scalar(right); }

Values expand_to_default_domain(Builder& builder, const Node& node) {
  return builder.op(node.op().substr(node.op().rfind('.') + 1), node.inputs, node.attributes,
                    node.outputs.size());
}

void refuse_inputs_from(const Node& node, size_t first) {
  for (size_t index = first; index < node.inputs.size(); ++index) {
    if (node.input(index) != nullptr) fail(Fault::kUnsupported, "input {} is not supported", index);
  }
}

void refuse_flags(const Node& node, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (node.attributes.integer(name, 0) > 0)
      fail(Fault::kUnsupported, "attribute \"{}\" is not supported", name);
  }
}

Values outputs_for(const Node& node, Values values) {
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    const bool is_missing = index >= values.size() || values[index] == nullptr;
    if (is_missing && node.outputs[index]->reader_count > 0) {
      reject("output {} is not produced with these inputs and attributes", index);
    }
  }
  values.resize(node.outputs.size());
  return values;
}

}  // namespace doppio::operators
