#include "graph/operators/rules.h"

namespace doppio::operators {

DType dtype_attribute(const Attributes& attributes, std::string_view name, DType fallback) {
  const int64_t number = attributes.integer(name, 0);
  return number == 0 ? fallback : dtype_from_onnx(number);
}

int64_t positive_attribute(const Attributes& attributes, std::string_view name,
                           std::optional<int64_t> fallback) {
  const int64_t value = fallback ? attributes.integer(name, *fallback) : attributes.integer(name);
  if (value < 1) reject("attribute \"{}\" must be positive, but is {}", name, value);
  return value;
}

void same_shape(Inference& node) { node.set_shape(node.shape(0)); }

void broadcast_shapes(Inference& node) {
  Dims result = node.shape(0);
  for (size_t index = 1; index < node.input_count(); ++index) result = broadcast(result, node.shape(index));
  node.set_shape(std::move(result));
}

const Dims& shape_at_least(const Inference& node, size_t index, int least) {
  if (node.rank(index) < least) reject("input {} needs at least {} dimensions", index, least);
  return node.shape(index);
}

void expect_one_element(const Inference& node, size_t index) {
  if (!node.has(index) || !node.input(index).shape) return;
  if (differ(product(node.shape(index)), 1)) reject("input {} must have one element", index);
}

void expect_shape(const Inference& node, size_t index, const Dims& wanted) {
  if (!node.has(index)) return;
  const Dims& shape = node.shape(index);
  const auto may_equal = [](const Dim& left, const Dim& right) { return !differ(left, right); };
  if (!std::equal(shape.begin(), shape.end(), wanted.begin(), wanted.end(), may_equal)) {
    reject("input {} must have the shape {}", index, describe(wanted));
  }
}

Dim single_integer(const Inference& node, size_t index) {
  expect_one_element(node, index);
  const auto content = node.content(index);
  return content && content->size() == 1 ? content->front() : Dim::unknown();
}

void expect_broadcasts_to(const Dims& shape, const Dims& target, const char* what) {
  bool fits = shape.size() <= target.size();
  for (size_t back = 1; fits && back <= shape.size(); ++back) {
    const Dim& size = shape[shape.size() - back];
    fits = size.is(1) || !differ(size, target[target.size() - back]);
  }
  if (!fits) reject("{}, {}, cannot be broadcast to {}", what, describe(shape), describe(target));
}

Integers normalize_axes(Integers axes, int rank) {
  std::vector<char> is_taken(rank);
  for (int64_t& axis : axes) {
    axis = normalize_axis(axis, rank);
    if (is_taken[axis] != 0) reject("axis {} is named twice", axis);
    is_taken[axis] = 1;
  }
  return axes;
}

Integers count_up(int64_t begin, int64_t end) {
  Integers values;
  for (int64_t value = begin; value < end; ++value) values.push_back(value);
  return values;
}

std::optional<Dims> followed_content(const Inference& node, size_t index) {
  const Facts& input = node.input(index);
  if (input.dtype != DType::kInt64) return std::nullopt;
  if (input.content) return input.content;
  if (!input.constant || static_cast<size_t>(input.constant.size()) > kMaxContent) return std::nullopt;
  return to_dims(input.constant.to_integers());
}

Dims part(const Dims& dims, size_t begin, size_t end) {
  end = std::min(end, dims.size());
  return {dims.begin() + std::min(begin, end), dims.begin() + end};
}

Dims join(Dims left, const Dims& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

}  // namespace doppio::operators
