#include "onnxruntime/value.h"

#include "onnxruntime/entry.h"

namespace doppio::ort {
namespace {

Shape read_shape(const int64_t* sizes, size_t rank) {
  const auto shape = list_of(sizes, rank);
  for (const int64_t size : shape) {
    if (size < 0) reject("a tensor cannot have a dimension of " + std::to_string(size), Code::kFail);
  }
  return {shape.begin(), shape.end()};
}

// It also checks the shape.
size_t bytes_for(DType dtype, const Shape& shape) {
  alignas(64) static char unread;
  return Tensor::wrap(dtype, &unread, shape).byte_count();
}

Value wrap_value(const MemoryInfo& memory, void* data, DType dtype, const Shape& shape) {
  if (!memory.is_on_gpu()) return {Tensor::wrap(dtype, data, shape), memory};
  return {Tensor::wrap_device(dtype, data, shape, memory.device()), memory};
}

const Tensor& tensor_in(const Value& value) {
  if (value.kind() != Kind::kTensor) reject("the value is not a tensor");
  return value.tensor;
}

const Tensor& numbers_in(const Value& value) {
  if (value.strings) reject("the tensor holds strings, which only the functions for strings can reach");
  return tensor_in(value);
}

void create_tensor(Allocator& allocator, const int64_t* sizes, size_t rank, ElementType type,
                   Value*& result) {
  result = new Value(allocate_value(allocator, dtype_for(type), read_shape(sizes, rank)));
}

void wrap_tensor(const MemoryInfo& memory, void* data, size_t size, const int64_t* sizes, size_t rank,
                 ElementType type, Value*& result) {
  const DType dtype = dtype_for(type);
  if (dtype == DOPPIO_STRING) reject("a tensor of strings cannot use the caller's memory");
  Value value = wrap_value(memory, data, dtype, read_shape(sizes, rank));
  if (const size_t needed = value.tensor.byte_count(); size < needed)
    reject("the tensor needs " + std::to_string(needed) + " bytes, but its buffer has " +
           std::to_string(size));
  result = new Value(std::move(value));
}

void adopt_tensor(Allocator& owner, void* data, size_t size, const int64_t* sizes, size_t rank,
                  ElementType type, Value*& result) {
  wrap_tensor(required(owner.info(&owner)), data, size, sizes, rank, type, result);
  result->storage = std::shared_ptr<void>(data, Deallocation{&owner});
}

void is_tensor(const Value& value, int& result) { result = value.kind() == Kind::kTensor ? 1 : 0; }
void is_sparse(const Value& /*value*/, int& result) { result = 0; }
void has_value(const Value& value, int& result) { result = value.kind() != Kind::kUnknown ? 1 : 0; }
void value_kind(const Value& value, Kind& result) { result = value.kind(); }

// C++ programs read strings through this pointer, as std::string.
void tensor_data(const Value& value, void*& result) {
  result = value.strings ? value.strings->data() : tensor_in(value).bytes();
}

void tensor_byte_count(const Value& value, size_t& result) { result = numbers_in(value).byte_count(); }
void tensor_memory(const Value& value, const MemoryInfo*& result) { result = &value.memory; }

void element_at(const Value& value, const int64_t* location, size_t rank, void*& result) {
  const Tensor& tensor = numbers_in(value);
  const Shape shape = tensor.shape();
  if (rank != shape.size()) reject("the location must have one index for each dimension");
  const size_t pair_size = bytes_for(tensor.dtype(), {2});
  if (pair_size < 2) reject("an element of less than a byte has no address");

  size_t offset = 0;
  for (size_t axis = 0; axis < rank; ++axis) {
    const auto index = static_cast<size_t>(list_of(location, rank)[axis]);
    check_index(index, shape[axis]);
    offset = offset * shape[axis] + index;
  }
  result = static_cast<char*>(tensor.bytes()) + offset * (pair_size / 2);
}

TensorInfo info_of(const Tensor& tensor) {
  return {element_type_of(tensor.dtype()), tensor.shape(), {}, true};
}

TypeInfo type_of(const Tensor& tensor) {
  if (tensor.dtype() == DOPPIO_MAP) return TypeInfo::of_map(tensor.keys().dtype(), tensor.values().dtype());
  if (tensor.dtype() != DOPPIO_SEQUENCE) return TypeInfo::of_tensor(info_of(tensor));

  const Tensor first = tensor.size() > 0 ? tensor.item(0) : Tensor();
  const bool holds_maps = first.dtype() == DOPPIO_MAP;
  return TypeInfo::holding(Kind::kSequence,
                           holds_maps ? type_of(first) : TypeInfo::of_any_shape(first.dtype()));
}

void tensor_info(const Value& value, TensorInfo*& result) {
  result = new TensorInfo(info_of(tensor_in(value)));
}

void value_type(const Value& value, TypeInfo*& result) {
  result = value.kind() == Kind::kUnknown ? nullptr : new TypeInfo(type_of(value.tensor));
}

void view_shape(const Value& value, ElementType& type, const int64_t*& sizes, size_t& rank) {
  const Tensor& tensor = tensor_in(value);
  type = element_type_of(tensor.dtype());
  rank = doppio_tensor_rank(tensor.handle());
  sizes = rank > 0 ? doppio_tensor_shape(tensor.handle()) : nullptr;
}

}  // namespace

Value Value::from(Tensor tensor, const MemoryInfo& memory) {
  Value value = {std::move(tensor)};
  if (value.tensor.dtype() == DOPPIO_STRING) {
    value.strings = std::make_shared<std::vector<std::string>>(value.tensor.size());
    for (size_t index = 0; index < value.strings->size(); ++index)
      (*value.strings)[index] = value.tensor.string(index);
  } else if (value.kind() == Kind::kTensor) {
    value.memory = memory;
  }
  return value;
}

Kind Value::kind() const {
  switch (tensor.dtype()) {
    case DOPPIO_UNDEFINED:
    case DOPPIO_NONE:
      return Kind::kUnknown;
    case DOPPIO_SEQUENCE:
      return Kind::kSequence;
    case DOPPIO_MAP:
      return Kind::kMap;
    default:
      return Kind::kTensor;
  }
}

Tensor Value::to_tensor() const { return strings ? Tensor::strings(*strings, tensor.shape()) : tensor; }

Value allocate_value(Allocator& allocator, DType dtype, const Shape& shape) {
  if (dtype == DOPPIO_STRING) return Value::from(Tensor::zeros(dtype, shape));

  Allocation<char> block = allocate_array<char>(allocator, bytes_for(dtype, shape));
  Value value = wrap_value(required(allocator.info(&allocator)), block.get(), dtype, shape);
  if (block) value.storage = std::shared_ptr<void>(block.release(), Deallocation{&allocator});
  return value;
}

void add_value_entries(Table& table) {
  table.add<create_tensor>("CreateTensorAsOrtValue");
  table.add<wrap_tensor>("CreateTensorWithDataAsOrtValue");
  table.add<adopt_tensor>("CreateTensorWithDataAndDeleterAsOrtValue");
  table.add_destructor<Value>("ReleaseValue");
  table.add<is_tensor>("IsTensor");
  table.add<is_sparse>("IsSparseTensor");
  table.add<has_value>("HasValue");
  table.add<value_kind>("GetValueType");
  table.add<value_type>("GetTypeInfo");
  table.add<tensor_data>("GetTensorMutableData");
  table.add<tensor_data>("GetTensorData");
  table.add<tensor_byte_count>("GetTensorSizeInBytes");
  table.add<tensor_memory>("GetTensorMemoryInfo");
  table.add<element_at>("TensorAt");
  table.add<tensor_info>("GetTensorTypeAndShape");
  table.add<view_shape>("GetTensorElementTypeAndShapeDataReference");
}

}  // namespace doppio::ort
