#include "models/folder/rearrangement.h"

#include <cmath>
#include <cstring>

#include "models/folder/tensors.h"

namespace doppio::models {
namespace {

void expect_within(const Integers& order, int64_t size) {
  if (std::ranges::max(order) >= size)
    fail(Fault::kInvalidFile, "it has {} rows or columns, but the model's sizes make it larger", size);
}

EncodedTensor allocate_like(const EncodedTensor& source, Shape shape) {
  if (!info_of(source.encoding).is_float())
    fail(Fault::kUnsupported, "these weights must be floating-point numbers");
  const int64_t length = shape.back();
  const Tensor bytes =
      Tensor::allocate(DType::kUint8, {element_count(shape) / length, row_bytes(source.encoding, length)});
  return {source.encoding, std::move(shape), bytes};
}

// Each expert's matrix is some rows of a tensor.
struct ExpertRows {
  PendingTensor tensor;
  int64_t first;
};

PendingTensor stack_of(std::vector<ExpertRows> parts, int64_t rows, int64_t columns) {
  const Shape shape = {std::ssize(parts), rows, columns};
  const auto read = [=] {
    EncodedTensor stack = allocate_like(parts[0].tensor.read(), shape);
    for (size_t expert = 0; expert < parts.size(); ++expert) {
      const EncodedTensor source = parts[expert].tensor.read();
      if (source.encoding != stack.encoding) fail(Fault::kUnsupported, "a layer's experts differ in type");
      const Tensor matrix = source.bytes.rows(parts[expert].first, parts[expert].first + rows);
      std::memcpy(stack.bytes.bytes() + expert * matrix.byte_count(), matrix.bytes(), matrix.byte_count());
      matrix.drop_pages();
    }
    return stack;
  };
  return {shape, read};
}

void join_apart(std::map<std::string, PendingTensor>& tensors, const std::string& module) {
  std::vector<ExpertRows> parts;
  while (auto entry = tensors.extract(text("{}.{}.weight", module, parts.size())))
    parts.push_back({entry.mapped(), 0});
  const Shape shape = parts[0].tensor.shape;
  if (shape.size() != 2 ||
      !std::ranges::all_of(parts, [&](const auto& part) { return part.tensor.shape == shape; }))
    fail(Fault::kInvalidFile, "the experts of {} are not matrices of one size", module);
  tensors[module + ".weight"] = stack_of(std::move(parts), shape[0], shape[1]);
}

void split_gates(std::map<std::string, PendingTensor>& tensors, const std::string& layer) {
  const PendingTensor both = tensors.extract(layer + "ffn_gate_up_exps.weight").mapped();
  if (both.shape.size() != 3)
    fail(Fault::kInvalidFile, "the experts of {} are not a stack of matrices", layer);
  const int64_t rows = both.shape[1] / 2;
  for (const auto& [name, first] :
       {std::pair("ffn_gate_exps.weight", int64_t{0}), {"ffn_up_exps.weight", rows}}) {
    std::vector<ExpertRows> parts;
    for (int64_t expert = 0; expert < both.shape[0]; ++expert)
      parts.push_back({both, expert * both.shape[1] + first});
    tensors[layer + name] = stack_of(std::move(parts), rows, both.shape[2]);
  }
}

}  // namespace

PendingTensor select_rows(const PendingTensor& tensor, Integers order) {
  if (tensor.shape.size() == 1) return select_columns(tensor, std::move(order));
  expect_within(order, tensor.shape[0]);
  const Shape shape = {std::ssize(order), tensor.shape.back()};
  return {shape, [=] {
            const EncodedTensor source = tensor.read();
            EncodedTensor result = allocate_like(source, shape);
            const int64_t size = source.bytes.shape()[1];
            for (size_t row = 0; row < order.size(); ++row)
              std::memcpy(result.bytes.bytes() + row * size, source.bytes.bytes() + order[row] * size, size);
            source.bytes.drop_pages();
            return result;
          }};
}

PendingTensor select_columns(const PendingTensor& tensor, Integers order) {
  expect_within(order, tensor.shape.back());
  Shape shape = tensor.shape;
  shape.back() = std::ssize(order);
  return {shape, [=] {
            const EncodedTensor source = tensor.read();
            EncodedTensor result = allocate_like(source, shape);
            const int64_t size = info_of(source.encoding).block_bytes;
            std::byte* next = result.bytes.bytes();
            for (int64_t row = 0; row < source.bytes.shape()[0]; ++row) {
              const std::byte* first = source.bytes.bytes() + row * source.bytes.shape()[1];
              for (const int64_t column : order) next = std::copy_n(first + column * size, size, next);
            }
            source.bytes.drop_pages();
            return result;
          }};
}

PendingTensor reshaped(const PendingTensor& tensor, Shape shape) {
  if (element_count(shape) != element_count(tensor.shape))
    fail(Fault::kInvalidFile, "it is {}, but the model's sizes make it {}", describe(tensor.shape),
         describe(shape));
  return {shape, [=] { return encode_floats(tensor.read().to_float32().to_floats(), shape); }};
}

PendingTensor negated_exponential(const PendingTensor& tensor) {
  return {tensor.shape, [=] {
            std::vector<float> numbers = tensor.read().to_float32().to_floats();
            for (float& number : numbers) number = -std::exp(number);
            return encode_floats(numbers, tensor.shape);
          }};
}

void change_in_layers(CheckpointIndex& index, std::string_view name,
                      const std::function<PendingTensor(const PendingTensor&)>& change) {
  const std::string ending = text(".{}", name);
  for (auto& entry : index.tensors) {
    if (entry.first.ends_with(ending))
      entry.second = within(entry.first, [&] { return change(entry.second); });
  }
}

void stack_experts(CheckpointIndex& index) {
  constexpr std::string_view kFirstApart = "_exps.0.weight";
  constexpr std::string_view kJoined = "ffn_gate_up_exps.weight";
  if (!index.header.config) return;
  std::vector<std::string> names;
  for (const auto& entry : index.tensors) names.push_back(entry.first);
  for (const std::string& name : names) {
    if (name.ends_with(kFirstApart))
      join_apart(index.tensors, name.substr(0, name.size() - kFirstApart.size()) + "_exps");
    if (name.ends_with(kJoined)) split_gates(index.tensors, name.substr(0, name.size() - kJoined.size()));
  }
}

}  // namespace doppio::models
