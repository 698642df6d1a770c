// Sequences and optionals. Their items are shared, never copied.
#include <utility>

#include "backends/cpu/plain/families.h"
#include "backends/cpu/plain/walk.h"

namespace doppio::cpu::plain {
namespace {

const Tensor& tensor_input(const DynamicCall& call, size_t index) {
  if (bit_count(call.input(index).dtype()) == 0) reject("input {} must be a tensor", index);
  return call.input(index);
}

// The position at input `index`, which may be up to `last`, and is `last` if omitted.
int64_t position_in(const DynamicCall& call, size_t index, int64_t last) {
  const int64_t length = std::ssize(call.input(0).items());
  if (call.has(index) && call.input(index).size() != 1) reject("the position must be one integer");
  const int64_t position = call.has(index) ? call.input(index).to_integers()[0] : last;
  if (position < -length || position > last)
    reject("position {} is out of range for {} items", position, length);
  return position < 0 ? position + length : position;
}

Tensors construct(const DynamicCall& call) {
  Tensors items;
  for (size_t index = 0; index < call.inputs.size(); ++index) items.push_back(tensor_input(call, index));
  return {Tensor::sequence(items)};
}

Tensors items_of(const DynamicCall& call) {
  return {call.input(0).items().begin(), call.input(0).items().end()};
}

Tensors insert(const DynamicCall& call) {
  const int64_t length = std::ssize(call.input(0).items());
  const int64_t position = position_in(call, 2, length);
  if (position == length) return {call.input(0).appended(tensor_input(call, 1))};
  Tensors items = items_of(call);
  items.insert(items.begin() + position, tensor_input(call, 1));
  return {Tensor::sequence(items)};
}

Tensors erase(const DynamicCall& call) {
  Tensors items = items_of(call);
  items.erase(items.begin() + position_in(call, 1, std::ssize(items) - 1));
  return {Tensor::sequence(items)};
}

Tensors item_at(const DynamicCall& call) {
  const std::span<const Tensor> items = call.input(0).items();
  return {items[position_in(call, 1, std::ssize(items) - 1)]};
}

Tensors length(const DynamicCall& call) {
  return {Tensor::from(Integers{std::ssize(call.input(0).items())}, {})};
}

Integers piece_sizes(const DynamicCall& call, int64_t total) {
  if (call.has(1) && call.input(1).rank() > 0) {
    const Integers sizes = call.input(1).to_integers();
    int64_t sum = 0;
    for (const int64_t size : sizes) sum = checked_add(sum, size);
    if (sum != total || std::any_of(sizes.begin(), sizes.end(), [](int64_t size) { return size < 0; })) {
      reject("the sizes must add up to {}, and none may be negative", total);
    }
    return sizes;
  }
  const int64_t size = call.has(1) ? call.input(1).to_integers()[0] : 1;
  if (size < 1) reject("the size must be positive");
  check_memory(total / size * kBytesPerItem, call.memory_limit, "the sequence");
  Integers sizes(total / size, size);
  if (total % size != 0) sizes.push_back(total % size);
  return sizes;
}

Tensors split(const DynamicCall& call) {
  const Tensor& input = tensor_input(call, 0);
  const int axis = normalize_axis(call.attributes().integer("axis", 0), input.rank());
  Placement source{strides_of(input.shape())};
  Tensors items;
  for (const int64_t size : piece_sizes(call, input.shape()[axis])) {
    Shape shape = input.shape();
    shape[axis] = size;
    const Tensor item = call.allocate(input.dtype(), shape);
    StridedCopy(shape, source, {strides_of(shape)}, element_size(input.dtype()))(input.bytes(), item.bytes(),
                                                                                 call.threads);
    source.offset += size * source.strides[axis];
    if (!call.has(1) && !call.attributes().flag("keepdims", true)) shape.erase(shape.begin() + axis);
    items.push_back(own_strings(item.reshaped(shape), call.memory_limit));
  }
  return {Tensor::sequence(items)};
}

Tensors concatenate(const DynamicCall& call) {
  Tensors items = items_of(call);
  if (items.empty()) reject("the sequence is empty");
  const bool adds_axis = call.attributes().flag("new_axis");
  const int axis = normalize_axis(call.attributes().integer("axis"), items[0].rank() + (adds_axis ? 1 : 0));
  const int rank = items[0].rank();
  Shape joined;
  int64_t total = 0;
  for (Tensor& item : items) {
    Shape shape = item.shape();
    if (item.rank() != rank || item.dtype() != items[0].dtype()) reject("the items differ in rank or type");
    if (adds_axis) shape.insert(shape.begin() + axis, 1);
    item = item.reshaped(shape);
    total = checked_add(total, std::exchange(shape[axis], 0));
    if (!joined.empty() && shape != joined) reject("the items differ in size on another axis");
    joined = shape;
  }
  joined[axis] = total;

  const Tensor result = call.allocate(items[0].dtype(), joined);
  Placement target{strides_of(joined)};
  for (const Tensor& item : items) {
    StridedCopy(item.shape(), {strides_of(item.shape())}, target, element_size(item.dtype()))(
        item.bytes(), result.bytes(), call.threads);
    target.offset += item.shape()[axis] * target.strides[axis];
  }
  return {own_strings(result, call.memory_limit)};
}

bool is_full(const DynamicCall& call) { return call.has(0) && call.input(0).dtype() != DType::kNone; }

Tensors make_optional(const DynamicCall& call) { return {call.has(0) ? call.input(0) : Tensor::none()}; }

Tensors has_element(const DynamicCall& call) { return {Tensor::scalar(is_full(call) ? 1 : 0, DType::kBool)}; }

Tensors get_element(const DynamicCall& call) {
  if (!is_full(call)) reject("the optional is empty");
  return {call.input(0)};
}

constexpr Entry kSequencesEntries[] = {
    {"ConcatFromSequence", nullptr, concatenate},
    {"Optional", nullptr, make_optional},
    {"OptionalGetElement", nullptr, get_element},
    {"OptionalHasElement", nullptr, has_element},
    {"SequenceAt", nullptr, item_at},
    {"SequenceConstruct", nullptr, construct},
    {"SequenceEmpty", nullptr, construct},
    {"SequenceErase", nullptr, erase},
    {"SequenceInsert", nullptr, insert},
    {"SequenceLength", nullptr, length},
    {"SplitToSequence", nullptr, split},
};

}  // namespace

Family sequences() { return kSequencesEntries; }

}  // namespace doppio::cpu::plain
