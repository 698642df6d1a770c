// Sequences and maps. Tensors are copied on their way in and out, since a program may change or free its own.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "onnxruntime/entry.h"
#include "onnxruntime/value.h"

namespace doppio::ort {
namespace {

// A program sees a map's pairs in the order of their keys.
std::vector<size_t> key_order(const Tensor& keys) {
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](size_t left, size_t right) {
    if (keys.dtype() == DOPPIO_STRING) return keys.string(left) < keys.string(right);
    return keys.data<int64_t>()[left] < keys.data<int64_t>()[right];
  });
  return order;
}

Value gather(const Tensor& source, const std::vector<size_t>& order, Allocator& allocator) {
  Value result = allocate_value(allocator, source.dtype(), source.shape());
  for (size_t index = 0; index < order.size(); ++index) {
    if (result.strings) {
      (*result.strings)[index] = source.string(order[index]);
      continue;
    }
    const size_t size = source.byte_count() / source.size();
    std::memcpy(static_cast<char*>(result.tensor.bytes()) + index * size,
                static_cast<const char*>(source.bytes()) + order[index] * size, size);
  }
  return result;
}

Value copy_item(const Tensor& item, Allocator& allocator) {
  if (item.dtype() == DOPPIO_STRING || item.dtype() == DOPPIO_MAP) return Value::from(item);
  Value result = allocate_value(allocator, item.dtype(), item.shape());
  if (item.size() > 0) std::memcpy(result.tensor.bytes(), item.bytes(), item.byte_count());
  return result;
}

void count_items(const Value& value, size_t& result) {
  if (value.kind() != Kind::kSequence && value.kind() != Kind::kMap)
    reject("the value is neither a sequence nor a map", Code::kFail);
  result = value.kind() == Kind::kMap ? 2 : value.tensor.size();
}

void get_item(const Value& value, int index, Allocator& allocator, Value*& result) {
  size_t count = 0;
  count_items(value, count);
  check_index(index, count);
  if (required(allocator.info(&allocator)).is_on_gpu()) reject("an item needs an allocator of host memory");

  const Tensor item = value.tensor.item(index);
  result = new Value(value.kind() == Kind::kMap ? gather(item, key_order(value.tensor.keys()), allocator)
                                                : copy_item(item, allocator));
}

void create_container(const Value* const* values, size_t count, Kind kind, Value*& result) {
  if (kind != Kind::kSequence && kind != Kind::kMap)
    reject("only a sequence or a map can be made", Code::kFail);
  if (count == 0) reject("a sequence or a map is made of at least one value", Code::kFail);
  if (kind == Kind::kMap && count != 2) reject("a map is made of two tensors: keys and values", Code::kFail);

  std::vector<Tensor> items;
  for (const Value* value : list_of(values, count)) {
    const bool holds_numbers = required(value).kind() == Kind::kTensor && !value->strings;
    items.push_back(holds_numbers ? value->tensor.copy_to("cpu") : value->to_tensor());
  }
  result = new Value{kind == Kind::kMap ? Tensor::map(items[0], items[1]) : Tensor::sequence(items)};
}

}  // namespace

void add_container_entries(Table& table) {
  table.add<count_items>("GetValueCount");
  table.add<get_item>("GetValue");
  table.add<create_container>("CreateValue");
}

}  // namespace doppio::ort
