#include "formats/onnx/value_file.h"

#include <onnx/onnx_pb.h>

// After onnx_pb.h, which defines its export macro.
#include <onnx/onnx-data.pb.h>

#include <climits>

#include "core/error.h"
#include "formats/onnx/tensor_reader.h"
#include "formats/onnx/writer.h"

namespace doppio::onnx_format {
namespace {

template <typename Message>
Message parse(Bytes bytes, const char* kind) {
  Message message;
  if (bytes.size() > INT_MAX || !message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    fail(Fault::kInvalidFile, "expected an ONNX {}, but this is not one, or it is truncated", kind);
  }
  return message;
}

// Its values are a sequence of tensors with one element each.
Tensor read_map(const onnx::MapProto& proto) {
  const Tensor keys = proto.key_type() == onnx::TensorProto::STRING
                          ? Tensor::from_strings({proto.string_keys().begin(), proto.string_keys().end()},
                                                 {proto.string_keys_size()})
                          : Tensor::from(Integers(proto.keys().begin(), proto.keys().end()));
  Tensors items;
  for (const onnx::TensorProto& item : proto.values().tensor_values())
    items.push_back(TensorReader().read(item));
  const Tensor values =
      Tensor::allocate(items.empty() ? DType::kFloat32 : items[0].dtype(), {std::ssize(items)});
  const size_t bytes = element_size(values.dtype());
  for (size_t index = 0; index < items.size(); ++index) {
    if (items[index].size() != 1 || items[index].dtype() != values.dtype())
      fail(Fault::kUnsupported, "a map's values must be single elements of one type");
    std::copy_n(items[index].bytes(), bytes, values.bytes() + index * bytes);
  }
  expect_distinct_keys(keys);
  return Tensor::from_pairs(keys, values.clone());
}

void write_map(const Tensor& map, onnx::MapProto& proto) {
  const Tensor& keys = map.keys();
  proto.set_key_type(static_cast<int>(keys.dtype()));
  proto.mutable_values()->set_elem_type(onnx::SequenceProto::TENSOR);
  for (int64_t index = 0; index < map.size(); ++index) {
    keys.dtype() == DType::kString ? proto.add_string_keys(std::string(keys.string(index)))
                                   : proto.add_keys(keys.data<int64_t>()[index]);
    write_tensor(map.values().rows(index, index + 1).reshaped({}),
                 *proto.mutable_values()->add_tensor_values());
  }
}

Tensor read_sequence(const onnx::SequenceProto& proto) {
  if (proto.sequence_values_size() + proto.optional_values_size() > 0 ||
      (proto.tensor_values_size() > 0 && proto.map_values_size() > 0)) {
    fail(Fault::kUnsupported, "only sequences of tensors or of maps are supported");
  }
  Tensors items;
  for (const onnx::TensorProto& item : proto.tensor_values()) items.push_back(TensorReader().read(item));
  for (const onnx::MapProto& item : proto.map_values()) items.push_back(read_map(item));
  return Tensor::sequence(items);
}

std::string serialize(const google::protobuf::MessageLite& message) {
  if (message.ByteSizeLong() > INT_MAX)
    fail(Fault::kLimit, "a .pb file holds at most 2 GiB; a .npy file holds more");
  return message.SerializeAsString();
}

}  // namespace

Tensor read_value(Bytes bytes, const Facts& expected) {
  if (expected.is_optional) {
    const auto optional = parse<onnx::OptionalProto>(bytes, "optional");
    if (optional.has_tensor_value()) return TensorReader().read(optional.tensor_value());
    return optional.has_sequence_value() ? read_sequence(optional.sequence_value()) : Tensor::none();
  }
  if (expected.dtype == DType::kSequence) return read_sequence(parse<onnx::SequenceProto>(bytes, "sequence"));
  if (expected.dtype == DType::kMap) return read_map(parse<onnx::MapProto>(bytes, "map"));

  const auto tensor = parse<onnx::TensorProto>(bytes, "tensor");
  if (!tensor.has_data_type())
    fail(Fault::kInvalidFile, "expected an ONNX tensor, but this has no element type");
  return TensorReader().read(tensor);
}

std::string serialize_value(const Tensor& value) {
  if (value.dtype() == DType::kNone) {
    onnx::OptionalProto optional;
    optional.set_elem_type(onnx::OptionalProto::UNDEFINED);
    return serialize(optional);
  }
  if (value.dtype() == DType::kSequence) {
    onnx::SequenceProto sequence;
    const bool has_maps = value.size() > 0 && value.items()[0].dtype() == DType::kMap;
    sequence.set_elem_type(has_maps ? onnx::SequenceProto::MAP : onnx::SequenceProto::TENSOR);
    for (const Tensor& item : value.items()) {
      item.dtype() == DType::kMap ? write_map(item, *sequence.add_map_values())
                                  : write_tensor(item, *sequence.add_tensor_values());
    }
    return serialize(sequence);
  }
  if (value.dtype() == DType::kMap) {
    onnx::MapProto map;
    write_map(value, map);
    return serialize(map);
  }
  onnx::TensorProto tensor;
  write_tensor(value, tensor);
  return serialize(tensor);
}

}  // namespace doppio::onnx_format
