#include "formats/onnx/tensor_reader.h"

#include <onnx/onnx_pb.h>

#include <charconv>
#include <cstring>

#include "core/error.h"
#include "formats/onnx/external_path.h"
#include "formats/onnx/wire.h"

namespace doppio::onnx_format {
namespace {

void check_size(DType dtype, const Shape& shape, uint64_t found) {
  const size_t needed = byte_count(dtype, shape);
  if (found != needed)
    fail(Fault::kInvalidFile, "{} needs {} bytes, but has {}", describe(dtype, shape), needed, found);
}

// Each entry of a typed field holds `stored_bytes` of the tensor in its low bytes.
template <typename Field>
Tensor read_field(const Field& field, DType dtype, const Shape& shape, size_t stored_bytes) {
  check_size(dtype, shape, static_cast<uint64_t>(field.size()) * stored_bytes);
  Tensor tensor = Tensor::allocate(dtype, shape);
  std::byte* target = tensor.bytes();
  for (const auto& entry : field) {
    std::memcpy(target, &entry, stored_bytes);
    target += stored_bytes;
  }
  return tensor;
}

Tensor read_typed(const onnx::TensorProto& proto, DType dtype, const Shape& shape) {
  switch (dtype) {
    case DType::kString:
      return Tensor::from_strings({proto.string_data().begin(), proto.string_data().end()}, shape);
    case DType::kFloat32:
    case DType::kComplex64:
      return read_field(proto.float_data(), dtype, shape, sizeof(float));
    case DType::kFloat64:
    case DType::kComplex128:
      return read_field(proto.double_data(), dtype, shape, sizeof(double));
    case DType::kInt64:
      return read_field(proto.int64_data(), dtype, shape, sizeof(int64_t));
    case DType::kUint32:
    case DType::kUint64:
      return read_field(proto.uint64_data(), dtype, shape, element_size(dtype));
    default:
      return read_field(proto.int32_data(), dtype, shape, std::max(bit_count(dtype) / 8, 1));
  }
}

uint64_t parse_size(const onnx::StringStringEntryProto& entry) {
  const std::string& digits = entry.value();
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size()) {
    fail(Fault::kInvalidFile, "its external {} must be a number, not \"{}\"", entry.key(), digits);
  }
  return value;
}

// Kernels rely on a bool being 0 or 1.
Tensor with_clean_bools(const Tensor& tensor) {
  Tensor copy = tensor.clone();
  for (std::byte& flag : std::span(copy.bytes(), copy.byte_count()))
    flag = static_cast<std::byte>(flag != std::byte{0});
  return copy;
}

}  // namespace

Tensor TensorReader::read(const onnx::TensorProto& proto) {
  try {
    const DType dtype = dtype_from_onnx(proto.data_type());
    const Shape shape(proto.dims().begin(), proto.dims().end());
    const bool is_external = proto.data_location() == onnx::TensorProto::EXTERNAL;
    const Tensor tensor = is_external ? read_external(proto, dtype, shape)
                          : proto.has_raw_data() && dtype != DType::kString ? read_raw(proto, dtype, shape)
                                                                            : read_typed(proto, dtype, shape);
    if (dtype == DType::kBool) return with_clean_bools(tensor);

    // Small constants are read all over, so they are aligned here, once.
    constexpr size_t kSmallBytes = 16384;
    return tensor.byte_count() <= kSmallBytes ? tensor.aligned() : tensor;
  } catch (const Error& error) {
    if (proto.name().empty()) throw;
    error.rethrow_in(text("tensor \"{}\"", proto.name()));
  }
}

Tensor TensorReader::read_raw(const onnx::TensorProto& proto, DType dtype, const Shape& shape) const {
  const std::string& raw = proto.raw_data();
  if (!model_) {
    check_size(dtype, shape, raw.size());
    return Tensor::wrap(dtype, shape, const_cast<char*>(raw.data())).clone();
  }
  FileRange range{};
  if (raw.size() != sizeof range) fail(Fault::kInvalidFile, "its raw data is malformed");
  std::memcpy(&range, raw.data(), sizeof range);
  check_size(dtype, shape, range.size);
  return Tensor::map(dtype, shape, model_, range.offset);
}

Tensor TensorReader::read_external(const onnx::TensorProto& proto, DType dtype, const Shape& shape) {
  if (!model_) fail(Fault::kUnsupported, "only a model's tensors may have external data");
  std::string location;
  uint64_t offset = 0;
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_size(entry);
    if (entry.key() == "length") check_size(dtype, shape, parse_size(entry));
  }
  try {
    if (location.empty()) fail(Fault::kInvalidFile, "it has no location");
    std::shared_ptr<const MappedFile>& file = files_[location];
    if (!file && location.starts_with("./") && files_.contains(location.substr(2)))
      file = files_[location.substr(2)];
    if (!file && model_path_.empty()) fail(Fault::kInvalidFile, "it is missing");
    if (!file) file = MappedFile::open(resolve_external_path(model_path_, location));
    return Tensor::map(dtype, shape, file, offset);
  } catch (const Error& error) {
    error.rethrow_in(text("external data \"{}\"", location));
  }
}

Tensor TensorReader::read(const onnx::SparseTensorProto& proto) {
  const Tensor values = read(proto.values());
  const Tensor index_tensor = read(proto.indices());
  const Shape shape(proto.dims().begin(), proto.dims().end());
  if (byte_count(values.dtype(), shape) > memory_limit_) {
    fail(Fault::kLimit, "sparse {} is past the memory limit of {}", describe(values.dtype(), shape),
         memory_limit_);
  }

  // An index is one flat position, or a row of coordinates.
  const Shape extents = index_tensor.rank() == 2 ? shape : Shape{element_count(shape)};
  const Integers indices = index_tensor.to_integers();
  if (std::ssize(indices) != values.size() * std::ssize(extents)) {
    fail(Fault::kInvalidFile, "a sparse tensor has {} values but {} indices", values.size(), indices.size());
  }

  const Tensor dense = Tensor::zeros(values.dtype(), shape);
  const size_t bytes = element_size(values.dtype());
  auto index = indices.begin();
  for (int64_t element = 0; element < values.size(); ++element) {
    int64_t position = 0;
    for (const int64_t extent : extents) {
      if (*index < 0 || *index >= extent)
        fail(Fault::kInvalidFile, "sparse index {} is out of range", *index);
      position = position * extent + *index++;
    }
    std::memcpy(dense.bytes() + position * bytes, values.bytes() + element * bytes, bytes);
  }
  return dense.dtype() == DType::kString ? dense.clone() : dense;
}

}  // namespace doppio::onnx_format
