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

// One matrix after another. Those that differ in more than their bytes become float32.
EncodedTensor concatenated(const std::vector<PendingTensor>& parts, const Shape& shape) {
  std::vector<EncodedTensor> sources;
  Tensors bytes;
  Integers ends;
  for (const PendingTensor& part : parts) {
    bytes.push_back(sources.emplace_back(part.read()).bytes);
    ends.push_back((ends.empty() ? 0 : ends.back()) + part.shape[0]);
  }
  const bool are_alike = std::ranges::all_of(sources, [&](const EncodedTensor& source) {
    return source.encoding == sources[0].encoding && source.scale == 1 && !source.columns;
  });
  const Encoding encoding = are_alike ? sources[0].encoding : Encoding::kF32;
  const int64_t size = row_bytes(encoding, shape.back());
  const auto fill = [=](int64_t begin, int64_t end, std::byte* target) {
    for (auto part = std::ranges::upper_bound(ends, begin) - ends.begin(); begin < end; ++part) {
      const int64_t first = begin - (ends[part] - sources[part].shape[0]);
      const int64_t count = std::min(end, ends[part]) - begin;
      if (are_alike) {
        std::memcpy(target, bytes[part].rows(first, first + count).transient().bytes(), count * size);
      } else {
        sources[part].decode_rows(first, first + count, reinterpret_cast<float*>(target));
      }
      begin += count;
      target += count * size;
    }
  };
  return {encoding, shape, Tensor::deferred(ends.back(), size, bytes, fill)};
}

// Experts become a stack, and a table's shards one matrix.
void join_apart(std::map<std::string, PendingTensor>& tensors, const std::string& module) {
  const bool is_stack = module.ends_with("_exps");
  std::vector<PendingTensor> parts;
  int64_t rows = 0;
  while (auto entry = tensors.extract(text("{}.{}.weight", module, parts.size()))) {
    const Shape& shape = parts.emplace_back(entry.mapped()).shape;
    if (shape.size() != 2 || shape[1] != parts[0].shape[1] || (is_stack && shape != parts[0].shape))
      fail(Fault::kInvalidFile, "the parts of {} are not matrices of one size", module);
    rows += shape[0];
  }
  const Shape& first = parts[0].shape;
  const Shape shape = is_stack ? Shape{std::ssize(parts), first[0], first[1]} : Shape{rows, first[1]};
  tensors[module + ".weight"] = {shape, [=] { return concatenated(parts, shape); }};
}

void split_gates(std::map<std::string, PendingTensor>& tensors, const std::string& layer) {
  const PendingTensor both = tensors.extract(layer + "ffn_gate_up_exps.weight").mapped();
  if (both.shape.size() != 3)
    fail(Fault::kInvalidFile, "the experts of {} are not a stack of matrices", layer);
  const int64_t count = both.shape[0];
  const int64_t rows = both.shape[1] / 2;
  for (const auto& [name, first] :
       {std::pair("ffn_gate_exps.weight", int64_t{0}), {"ffn_up_exps.weight", rows}}) {
    tensors[layer + name] = select_stack(both, count, runs(first, count, both.shape[1], rows));
  }
}

EncodedTensor with_rows(EncodedTensor tensor, Shape shape, const Integers& order) {
  const Tensor source = tensor.bytes;
  const int64_t size = source.shape()[1];
  tensor.shape = std::move(shape);
  tensor.bytes =
      Tensor::deferred(std::ssize(order), size, {source}, [=](int64_t begin, int64_t end, std::byte* target) {
        const auto [least, most] = std::minmax_element(order.begin() + begin, order.begin() + end);
        const Tensor span = source.rows(*least, *most + 1).transient();
        for (int64_t row = begin; row < end; ++row)
          target = std::copy_n(span.bytes() + (order[row] - *least) * size, size, target);
      });
  return tensor;
}

// Blocks stay as they are, and the product's input is reordered.
EncodedTensor with_renumbered_columns(EncodedTensor tensor, const Integers& order) {
  if (std::ssize(order) != tensor.shape.back())
    fail(Fault::kUnsupported, "these weights must be floating-point numbers");
  std::vector<int32_t> places(order.size());
  for (int32_t place = 0; place < std::ssize(order); ++place) places[order[place]] = place;
  std::vector<int32_t> columns = places;
  for (size_t stored = 0; tensor.columns && stored < columns.size(); ++stored)
    columns[stored] = places[tensor.columns.data<int32_t>()[stored]];
  tensor.columns = Tensor::from(columns);
  return tensor;
}

}  // namespace

Integers runs(int64_t first, int64_t count, int64_t stride, int64_t length) {
  Integers order;
  for (int64_t index = 0; index < count * length; ++index)
    order.push_back(first + index / length * stride + index % length);
  return order;
}

PendingTensor select_rows(const PendingTensor& tensor, Integers order) {
  if (tensor.shape.size() == 1) return select_columns(tensor, std::move(order));
  expect_within(order, tensor.shape[0]);
  const Shape shape = {std::ssize(order), tensor.shape.back()};
  return {shape, [=] { return with_rows(tensor.read(), shape, order); }};
}

PendingTensor select_stack(const PendingTensor& tensor, int64_t count, const Integers& order) {
  expect_within(order, element_count(tensor.shape) / tensor.shape.back());
  const Shape shape = {count, std::ssize(order) / count, tensor.shape.back()};
  return {shape, [=] { return with_rows(tensor.read(), shape, order); }};
}

PendingTensor select_columns(const PendingTensor& tensor, Integers order) {
  expect_within(order, tensor.shape.back());
  Shape shape = tensor.shape;
  shape.back() = std::ssize(order);
  return {shape, [=] {
            EncodedTensor result = tensor.read();
            if (!info_of(result.encoding).is_float() || result.columns)
              return with_renumbered_columns(result, order);
            const Tensor source = result.bytes;
            const int64_t size = info_of(result.encoding).block_bytes;
            const auto fill = [=](int64_t begin, int64_t end, std::byte* next) {
              const Tensor rows = source.rows(begin, end).transient();
              for (int64_t row = 0; row < end - begin; ++row) {
                const std::byte* first = rows.bytes() + row * source.shape()[1];
                for (const int64_t column : order) next = std::copy_n(first + column * size, size, next);
              }
            };
            result.shape = shape;
            result.bytes = Tensor::deferred(source.shape()[0], shape.back() * size, {source}, fill);
            return result;
          }};
}

PendingTensor transposed(const PendingTensor& tensor) {
  if (tensor.shape.size() < 2)
    fail(Fault::kInvalidFile, "it is {}, and not a matrix", describe(tensor.shape));
  Shape shape = tensor.shape;
  std::swap(shape[shape.size() - 2], shape.back());
  return {shape, [=] { return tensor.read().transposed(); }};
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
  constexpr std::string_view kFirstApart = ".0.weight";
  constexpr std::string_view kJoined = "ffn_gate_up_exps.weight";
  if (!index.header.config) return;
  std::vector<std::string> names;
  for (const auto& entry : index.tensors) names.push_back(entry.first);
  for (const std::string& name : names) {
    if (name.ends_with(kFirstApart))
      join_apart(index.tensors, name.substr(0, name.size() - kFirstApart.size()));
    if (name.ends_with(kJoined)) split_gates(index.tensors, name.substr(0, name.size() - kJoined.size()));
  }
}

}  // namespace doppio::models
