#include "formats/onnx/writer.h"

#include <climits>

#include "core/error.h"
#include "formats/onnx/protos.h"

namespace doppio::onnx_format {
namespace {

constexpr int64_t kLeastOpset = 21;

struct Newcomer {
  std::string_view op;
  int64_t opset;
};

// The operators that opset 21 lacks.
constexpr Newcomer kNewcomers[] = {
    {"Attention", 23},
    {"BitCast", 26},
    {"CausalConvWithState", 27},
    {"CumProd", 26},
    {"DequantizePacked", 29},
    {"Expm1", 29},
    {"GeGLU", 29},
    {"GroupedMatMul", 29},
    {"LinearAttention", 27},
    {"Log1p", 29},
    {"LogCumSumExp", 29},
    {"Pack", 29},
    {"RMSNormalization", 23},
    {"RotaryEmbedding", 23},
    {"SwiGLU", 28},
    {"Swish", 24},
    {"TensorScatter", 24},
    {"Unpack", 29},
};

// The first version of the file format that has an opset.
int64_t ir_version_for(int64_t opset) {
  constexpr int64_t kVersions[] = {10, 10, 11, 12, 13, 13, 13, 14, 14};  // From kLeastOpset on.
  return kVersions[opset - kLeastOpset];
}

int64_t opset_for(const std::string& op) {
  const auto* match = std::ranges::find(kNewcomers, std::string_view(op), &Newcomer::op);
  return match != std::end(kNewcomers) ? match->opset : kLeastOpset;
}

void write_port(const Port& port, onnx::ValueInfoProto& proto) {
  proto.set_name(port.name);
  onnx::TypeProto::Tensor& type = *proto.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(port.facts.dtype));
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (int axis = 0; axis < port.facts.rank(); ++axis) {
    onnx::TensorShapeProto::Dimension& dim = *shape.add_dim();
    if (port.facts.dim(axis).is_known()) {
      dim.set_dim_value(port.facts.dim(axis).value());
    } else if (!port.dim_names[axis].empty()) {
      dim.set_dim_param(port.dim_names[axis]);
    }
  }
}

void write_attribute(const Attribute& attribute, onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  proto.set_name(attribute.name());
  const Attribute::Any* value = &attribute.value();
  if (const auto* integer = std::get_if<int64_t>(value)) {
    proto.set_type(Proto::INT);
    proto.set_i(*integer);
  } else if (const auto* real = std::get_if<float>(value)) {
    proto.set_type(Proto::FLOAT);
    proto.set_f(*real);
  } else if (const auto* string = std::get_if<std::string>(value)) {
    proto.set_type(Proto::STRING);
    proto.set_s(*string);
  } else if (const auto* integers = std::get_if<Integers>(value)) {
    proto.set_type(Proto::INTS);
    for (const int64_t element : *integers) proto.add_ints(element);
  } else if (const auto* reals = std::get_if<Attribute::Floats>(value)) {
    proto.set_type(Proto::FLOATS);
    for (const float element : *reals) proto.add_floats(element);
  } else if (const auto* strings = std::get_if<Attribute::Strings>(value)) {
    proto.set_type(Proto::STRINGS);
    for (const std::string& element : *strings) proto.add_strings(element);
  } else {
    proto.set_type(Proto::TENSOR);
    write_tensor(attribute.to_tensor(), *proto.mutable_t());
  }
}

void write_node(const NodeEntry& entry, onnx::NodeProto& node) {
  const size_t dot = entry.op.rfind('.');
  if (dot != std::string::npos) node.set_domain(entry.op.substr(0, dot));
  node.set_op_type(dot != std::string::npos ? entry.op.substr(dot + 1) : entry.op);
  for (const std::string& input : entry.inputs) node.add_input(input);
  for (const std::string& output : entry.outputs) node.add_output(output);
  for (const Attribute& attribute : entry.attributes) write_attribute(attribute, *node.add_attribute());
}

void write_versions(onnx::ModelProto& model) {
  Opsets opsets = {{"", kLeastOpset}};
  for (const onnx::NodeProto& node : model.graph().node()) {
    int64_t& version = opsets[node.domain()];
    version = node.domain().empty() ? std::max(version, opset_for(node.op_type())) : 1;
  }
  for (const auto& [domain, version] : opsets) {
    onnx::OperatorSetIdProto& opset = *model.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
  model.set_ir_version(ir_version_for(opsets[""]));
}

}  // namespace

std::string serialize_draft(const ModelDraft& draft) {
  onnx::ModelProto model;
  model.set_producer_name("doppio");
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name("network");
  for (const Port& port : draft.inputs) write_port(port, *graph.add_input());
  for (const Port& port : draft.outputs) write_port(port, *graph.add_output());
  for (const NodeEntry& entry : draft.nodes) write_node(entry, *graph.add_node());
  write_versions(model);

  onnx::StringStringEntryProto& parameters = *model.add_metadata_props();
  parameters.set_key(kParametersKey);
  for (const Initializer& initializer : draft.initializers) {
    onnx::TensorProto& proto = *graph.add_initializer();
    proto.set_name(initializer.name);
    write_tensor(initializer.tensor, proto);
    if (initializer.is_parameter) parameters.mutable_value()->append(initializer.name + '\n');
  }
  if (model.ByteSizeLong() > INT_MAX) fail(Fault::kLimit, "it would be past ONNX's 2 GiB for one file");
  return model.SerializeAsString();
}

void write_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int>(tensor.dtype()));
  for (const int64_t size : tensor.shape()) proto.add_dims(size);
  if (tensor.dtype() != DType::kString) {
    proto.mutable_raw_data()->assign(characters_of({tensor.bytes(), tensor.byte_count()}));
    return;
  }
  for (int64_t index = 0; index < tensor.size(); ++index)
    proto.add_string_data()->assign(tensor.string(index));
}

}  // namespace doppio::onnx_format
