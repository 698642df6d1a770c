#include "serve/inference/tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "formats/utf8.h"
#include "serve/http/messages.h"

namespace doppio::serve {
namespace {

static_assert(std::endian::native == std::endian::little, "binary tensors are copied as they are");

constexpr size_t kHighestRank = 16;

struct Datatype {
  const char* name;
  DType dtype;
  size_t size;  // Zero for strings, each of which follows its length.
  DType wide;   // What its JSON is read as and written from.
};

constexpr Datatype kDatatypes[] = {
    {"BOOL", DOPPIO_BOOL, 1, DOPPIO_BOOL},        {"UINT8", DOPPIO_UINT8, 1, DOPPIO_UINT64},
    {"UINT16", DOPPIO_UINT16, 2, DOPPIO_UINT64},  {"UINT32", DOPPIO_UINT32, 4, DOPPIO_UINT64},
    {"UINT64", DOPPIO_UINT64, 8, DOPPIO_UINT64},  {"INT8", DOPPIO_INT8, 1, DOPPIO_INT64},
    {"INT16", DOPPIO_INT16, 2, DOPPIO_INT64},     {"INT32", DOPPIO_INT32, 4, DOPPIO_INT64},
    {"INT64", DOPPIO_INT64, 8, DOPPIO_INT64},     {"FP16", DOPPIO_FLOAT16, 2, DOPPIO_FLOAT64},
    {"BF16", DOPPIO_BFLOAT16, 2, DOPPIO_FLOAT64}, {"FP32", DOPPIO_FLOAT32, 4, DOPPIO_FLOAT64},
    {"FP64", DOPPIO_FLOAT64, 8, DOPPIO_FLOAT64},  {"BYTES", DOPPIO_STRING, 0, DOPPIO_STRING},
};

const Datatype* find_datatype(DType dtype) {
  for (const Datatype& type : kDatatypes) {
    if (type.dtype == dtype) return &type;
  }
  return nullptr;
}

const Datatype& read_datatype(const Field& name) {
  for (const Datatype& type : kDatatypes) {
    if (name.string() == type.name) return type;
  }
  name.refuse("is not one of the protocol's, such as FP32, INT64 or BYTES");
}

// Comes before any allocation, since a shape is only the client's word.
void check_count(const Field& input, const Shape& shape, size_t count) {
  double expected = 1;
  for (const int64_t size : shape) expected *= static_cast<double>(size);
  if (expected != static_cast<double>(count)) {
    input.refuse(fmt::format("has {} elements, but its shape has {}", count, expected));
  }
}

template <typename T>
Tensor read_elements(const Field& input, const Shape& shape) {
  const std::vector<T> elements = input["data"].flatten<T>();
  check_count(input, shape, elements.size());
  if constexpr (std::is_same_v<T, std::string>) {
    return Tensor::strings(elements, shape);
  } else {
    const Tensor tensor = Tensor::zeros(dtype_of<T>(), shape);
    std::copy(elements.begin(), elements.end(), tensor.data<T>());
    return tensor;
  }
}

Tensor read_json(const Field& input, const Datatype& type, const Shape& shape) {
  if (type.wide == DOPPIO_STRING) return read_elements<std::string>(input, shape);
  if (type.wide == DOPPIO_BOOL) return read_elements<bool>(input, shape);
  try {
    if (type.wide == DOPPIO_UINT64) return read_elements<uint64_t>(input, shape).convert(type.dtype);
    if (type.wide == DOPPIO_INT64) return read_elements<int64_t>(input, shape).convert(type.dtype);
    return read_elements<double>(input, shape).convert(type.dtype);
  } catch (const Error& error) {
    input.refuse(fmt::format("is not {}: {}", type.name, error.what()));
  }
}

Tensor read_strings(const Field& input, const Shape& shape, std::string_view bytes) {
  std::vector<std::string> strings;
  while (!bytes.empty()) {
    uint32_t length = 0;
    bytes.copy(reinterpret_cast<char*>(&length), sizeof length);
    if (bytes.size() < sizeof length || length > bytes.size() - sizeof length)
      input.refuse("ends within a string");
    strings.emplace_back(bytes.substr(sizeof length, length));
    bytes.remove_prefix(sizeof length + length);
  }
  check_count(input, shape, strings.size());
  return Tensor::strings(strings, shape);
}

Tensor read_binary(const Field& input, const Datatype& type, const Shape& shape, std::string_view bytes) {
  if (type.dtype == DOPPIO_STRING) return read_strings(input, shape, bytes);
  if (bytes.size() % type.size != 0) input.refuse("ends within an element");
  check_count(input, shape, bytes.size() / type.size);
  const Tensor tensor = Tensor::zeros(type.dtype, shape);
  if (type.dtype == DOPPIO_BOOL) {
    std::transform(bytes.begin(), bytes.end(), tensor.data<bool>(), [](char byte) { return byte != 0; });
  } else {
    std::copy(bytes.begin(), bytes.end(), static_cast<char*>(tensor.bytes()));
  }
  return tensor;
}

[[noreturn]] void refuse_json(const std::string& name, const char* what) {
  throw Refusal(kBadRequest,
                fmt::format("output \"{}\" has {}, which JSON cannot hold; ask for binary data", name, what));
}

template <typename T>
Json write_numbers(const std::string& name, const Tensor& tensor) {
  const Tensor converted = tensor.convert(dtype_of<T>());
  const T* first = converted.data<T>();
  if (!std::all_of(first, first + converted.size(), [](T number) { return std::isfinite(number); })) {
    refuse_json(name, "a NaN or an infinity");
  }
  return Json::numbers(first, converted.size());
}

Json write_json(const std::string& name, const Tensor& tensor, const Datatype& type) {
  if (type.wide == DOPPIO_UINT64) return write_numbers<uint64_t>(name, tensor);
  if (type.wide == DOPPIO_INT64) return write_numbers<int64_t>(name, tensor);
  if (type.dtype == DOPPIO_FLOAT64) return write_numbers<double>(name, tensor);
  if (type.wide == DOPPIO_FLOAT64) return write_numbers<float>(name, tensor);

  Json elements = Json::array();
  for (size_t index = 0; index < tensor.size(); ++index) {
    const Json element =
        type.dtype == DOPPIO_BOOL ? Json(tensor.data<bool>()[index]) : Json(tensor.string(index));
    if (type.dtype == DOPPIO_STRING && replace_invalid(tensor.string(index)) != tensor.string(index)) {
      refuse_json(name, "bytes that are not UTF-8");
    }
    elements.append(element);
  }
  return elements;
}

void write_binary(const Tensor& tensor, std::string& bytes) {
  if (tensor.dtype() != DOPPIO_STRING) {
    bytes += std::string_view(static_cast<const char*>(tensor.bytes()), tensor.byte_count());
    return;
  }
  for (size_t index = 0; index < tensor.size(); ++index) {
    const auto length = static_cast<uint32_t>(tensor.string(index).size());
    bytes.append(reinterpret_cast<const char*>(&length), sizeof length);
    bytes += tensor.string(index);
  }
}

}  // namespace

const char* datatype_name(DType dtype) {
  const Datatype* type = find_datatype(dtype);
  return type != nullptr ? type->name : nullptr;
}

Tensor read_tensor(const Field& input, std::string_view& binary) {
  const Datatype& type = read_datatype(input["datatype"]);
  Shape shape;
  for (const Field& size : input["shape"].items(0, kHighestRank)) shape.push_back(size.integer(0, INT32_MAX));

  const Field byte_count = input["parameters"]["binary_data_size"];
  if (!byte_count) return read_json(input, type, shape);
  if (input["data"]) input.refuse("has both data and binary_data_size");
  const size_t size = byte_count.integer(0, INT64_MAX);
  if (size > binary.size())
    byte_count.refuse(fmt::format("is {}, but {} bytes are left", size, binary.size()));
  const std::string_view bytes = binary.substr(0, size);
  binary.remove_prefix(size);
  return read_binary(input, type, shape, bytes);
}

Json write_tensor(const std::string& name, const Tensor& tensor, std::string* binary) {
  const Datatype* type = find_datatype(tensor.dtype());
  if (type == nullptr) {
    throw Refusal(kBadRequest, fmt::format("output \"{}\" is of the type {}, which the protocol lacks", name,
                                           doppio_dtype_name(tensor.dtype())));
  }
  const Shape shape = tensor.shape();
  Json output = Json::object(
      {{"name", name}, {"datatype", type->name}, {"shape", Json::numbers(shape.data(), shape.size())}});
  if (binary == nullptr) {
    output.set("data", write_json(name, tensor, *type));
    return output;
  }
  const size_t before = binary->size();
  write_binary(tensor, *binary);
  output.set("parameters", Json::object({{"binary_data_size", binary->size() - before}}));
  return output;
}

}  // namespace doppio::serve
