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

Tensor read_sequence(const onnx::SequenceProto& proto) {
  if (proto.sequence_values_size() + proto.map_values_size() + proto.optional_values_size() > 0) {
    fail(Fault::kUnsupported, "only sequences of tensors are supported");
  }
  Tensors items;
  for (const onnx::TensorProto& item : proto.tensor_values()) items.push_back(TensorReader().read(item));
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
    sequence.set_elem_type(onnx::SequenceProto::TENSOR);
    for (const Tensor& item : value.items()) write_tensor(item, *sequence.add_tensor_values());
    return serialize(sequence);
  }
  onnx::TensorProto tensor;
  write_tensor(value, tensor);
  return serialize(tensor);
}

}  // namespace doppio::onnx_format
