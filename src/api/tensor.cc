// doppio_tensor.
#include <cmath>

#include "api/handles.h"
#include "api/modules.h"
#include "core/convert.h"
#include "core/file.h"
#include "core/file_ledger.h"

namespace doppio::api {
namespace {

static_assert(static_cast<int>(DType::kInt2) == DOPPIO_INT2 && static_cast<int>(DType::kMap) == DOPPIO_MAP);
static_assert(sizeof(StringView) == sizeof(doppio_string));

Shape read_shape(const int64_t* shape, size_t rank) {
  if (rank == 0) return {};
  return {&required(shape, "shape"), shape + rank};
}

doppio_status create(doppio_tensor** result, FunctionRef<doppio_tensor()> make) {
  return guard([&] {
    doppio_tensor*& handle = required(result, "result");
    handle = new doppio_tensor(make());
  });
}

// Whether a conversion kept a value: exactly or, between floating-point types, up to rounding.
void check_kept(const Tensor& source, const Tensor& result) {
  const std::vector<double> before = source.to_doubles();
  const std::vector<double> after = result.to_doubles();
  const bool may_round = is_floating(source.dtype()) && is_floating(result.dtype());
  // A double cannot tell all 64-bit integers apart, but the way back can.
  const bool is_wide = !is_floating(source.dtype()) && bit_count(source.dtype()) == 64;
  const Integers original = is_wide ? source.to_integers() : Integers();
  const Integers restored = is_wide ? convert(result, source.dtype()).to_integers() : Integers();

  for (size_t index = 0; index < before.size(); ++index) {
    const bool is_kept =
        may_round ? std::isfinite(before[index]) == std::isfinite(after[index])
                  : before[index] == after[index] && (!is_wide || original[index] == restored[index]);
    if (!is_kept) {
      reject("element {} is {}, which {} cannot hold", index,
             is_wide && is_signed(source.dtype()) ? text("{}", original[index]) : text("{}", before[index]),
             name_of(result.dtype()));
    }
  }
}

}  // namespace

void add_to_ledger(const doppio_tensor* tensor) {
  if (tensor == nullptr || tensor->origin.empty()) return;
  FileLedger::add_input(tensor->origin);
  if (const MappedFile* file = tensor->value.file()) FileLedger::add_watch(file->watch());
}

}  // namespace doppio::api

using doppio::DType;
using doppio::Tensor;
using doppio::api::create;
using doppio::api::read_shape;
using doppio::api::required;

const char* doppio_dtype_name(doppio_dtype dtype) { return name_of(static_cast<DType>(dtype)); }

doppio_status doppio_tensor_create(doppio_dtype dtype, const int64_t* shape, size_t rank,
                                   doppio_tensor** tensor) {
  return create(tensor, [&]() -> doppio_tensor {
    if (dtype == DOPPIO_NONE) return {Tensor::none()};
    return {Tensor::zeros(doppio::dtype_from_onnx(dtype), read_shape(shape, rank))};
  });
}

doppio_status doppio_tensor_wrap(doppio_dtype dtype, const int64_t* shape, size_t rank, void* data,
                                 doppio_tensor** tensor) {
  return create(tensor, [&]() -> doppio_tensor {
    const Tensor wrapped = Tensor::wrap(doppio::dtype_from_onnx(dtype), read_shape(shape, rank), data);
    if (wrapped.size() == 0) return {wrapped.clone()};
    if (data == nullptr) doppio::reject("the data is null");
    return {wrapped};
  });
}

doppio_status doppio_tensor_wrap_device(doppio_dtype dtype, const int64_t* shape, size_t rank, void* data,
                                        const char* device, doppio_tensor** tensor) {
  return create(tensor, [&]() -> doppio_tensor {
    const doppio::Device* memory = doppio::api::open_device(&required(device, "device"));
    if (memory == nullptr) doppio::reject("the CPU's memory is wrapped with doppio_tensor_wrap()");
    const Tensor wrapped =
        Tensor::wrap_on(*memory, doppio::dtype_from_onnx(dtype), read_shape(shape, rank), data);
    if (wrapped.size() > 0) memory->check_range(data, wrapped.byte_count());
    return {wrapped};
  });
}

doppio_status doppio_tensor_copy_to(const doppio_tensor* source, const char* device, doppio_tensor** tensor) {
  return create(tensor, [&]() -> doppio_tensor {
    return {copy_to(doppio::api::open_device(&required(device, "device")), required(source, "tensor").value),
            source->origin};
  });
}

doppio_status doppio_tensor_create_strings(const doppio_string* strings, const int64_t* shape, size_t rank,
                                           doppio_tensor** tensor) {
  return create(tensor, [&]() -> doppio_tensor {
    const doppio::Shape sizes = read_shape(shape, rank);
    std::vector<std::string> copies(doppio::element_count(sizes));
    for (size_t index = 0; index < copies.size(); ++index) {
      const doppio_string& string = (&required(strings, "list of strings"))[index];
      if (string.size > 0) copies[index].assign(&required(string.data, "string"), string.size);
    }
    return {Tensor::from_strings(std::move(copies), sizes)};
  });
}

doppio_status doppio_tensor_create_sequence(const doppio_tensor* const* items, size_t count,
                                            doppio_tensor** sequence) {
  return create(sequence, [&]() -> doppio_tensor {
    doppio::Tensors values;
    for (size_t index = 0; index < count; ++index) {
      const Tensor& item = required((&required(items, "list of items"))[index], "item").value;
      if ((bit_count(item.dtype()) == 0 && item.dtype() != DType::kMap) ||
          item.dtype() != items[0]->value.dtype()) {
        doppio::reject("a sequence holds tensors of one type, but item {} is {}", index, describe(item));
      }
      values.push_back(on_host(item).aligned());
    }
    return {Tensor::sequence(values)};
  });
}

doppio_status doppio_tensor_create_map(const doppio_tensor* keys, const doppio_tensor* values,
                                       doppio_tensor** map) {
  return create(map, [&]() -> doppio_tensor {
    const Tensor pairs = Tensor::from_pairs(on_host(required(keys, "vector of keys").value).aligned(),
                                            on_host(required(values, "vector of values").value).aligned());
    expect_distinct_keys(pairs.keys());
    return {pairs};
  });
}

doppio_status doppio_tensor_share(const doppio_tensor* source, doppio_tensor** tensor) {
  return create(tensor, [&] { return required(source, "tensor"); });
}

doppio_status doppio_tensor_convert(const doppio_tensor* source, doppio_dtype dtype, doppio_tensor** tensor) {
  return create(tensor, [&]() -> doppio_tensor {
    const Tensor value = on_host(required(source, "tensor").value);
    const Tensor result = Tensor::allocate(doppio::dtype_from_onnx(dtype), value.shape());
    doppio::convert_elements(value.bytes(), value.dtype(), result.bytes(), result.dtype(), value.size(),
                             false);
    doppio::api::check_kept(value, result);
    return {result, source->origin};
  });
}

void doppio_tensor_release(doppio_tensor* tensor) { delete tensor; }

doppio_dtype doppio_tensor_dtype(const doppio_tensor* tensor) {
  return tensor != nullptr ? static_cast<doppio_dtype>(tensor->value.dtype()) : DOPPIO_UNDEFINED;
}

size_t doppio_tensor_rank(const doppio_tensor* tensor) {
  return tensor != nullptr ? tensor->value.rank() : 0;
}

const int64_t* doppio_tensor_shape(const doppio_tensor* tensor) {
  return tensor != nullptr ? tensor->value.shape().data() : nullptr;
}

size_t doppio_tensor_element_count(const doppio_tensor* tensor) {
  return tensor != nullptr ? tensor->value.size() : 0;
}

size_t doppio_tensor_byte_count(const doppio_tensor* tensor) {
  return tensor != nullptr ? tensor->value.byte_count() : 0;
}

void* doppio_tensor_data(const doppio_tensor* tensor) {
  return tensor != nullptr ? tensor->value.bytes() : nullptr;
}

const char* doppio_tensor_device(const doppio_tensor* tensor) {
  const doppio::Device* device = tensor != nullptr ? tensor->value.device() : nullptr;
  return device != nullptr ? device->name().c_str() : "cpu";
}

doppio_status doppio_tensor_item(const doppio_tensor* sequence, size_t index, doppio_tensor** item) {
  return create(item, [&]() -> doppio_tensor {
    const Tensor& whole = required(sequence, "sequence").value;
    if (whole.dtype() == DType::kMap) {
      if (index > 1) doppio::reject("a map has no item {}: 0 is its keys, and 1 its values", index);
      return {index == 0 ? whole.keys() : whole.values()};
    }
    const std::span<const Tensor> items = whole.items();
    if (index >= items.size()) doppio::reject("a sequence of {} has no item {}", items.size(), index);
    return {items[index]};
  });
}
