#include "formats/onnx/external_locations.h"

#include <onnx/onnx_pb.h>

#include "formats/onnx/wire.h"

namespace doppio::onnx_format {
namespace {

void add_tensor_location(std::string_view tensor, std::set<std::string>& locations) {
  using Entry = onnx::StringStringEntryProto;
  for (const std::string_view entry : find_fields(tensor, onnx::TensorProto::kExternalDataFieldNumber)) {
    const std::vector<std::string_view> keys = find_fields(entry, Entry::kKeyFieldNumber);
    const std::vector<std::string_view> values = find_fields(entry, Entry::kValueFieldNumber);
    if (!keys.empty() && keys.back() == "location" && !values.empty()) locations.emplace(values.back());
  }
}

}  // namespace

std::set<std::string> find_external_locations(Bytes model) {
  std::set<std::string> locations;
  std::vector<std::string_view> graphs =
      find_fields(characters_of(model), onnx::ModelProto::kGraphFieldNumber);
  const auto visit_nodes = [&](std::string_view owner, uint32_t field) {
    for (const std::string_view node : find_fields(owner, field)) {
      for (const std::string_view attribute : find_fields(node, onnx::NodeProto::kAttributeFieldNumber)) {
        for (const std::string_view tensor : find_fields(attribute, onnx::AttributeProto::kTFieldNumber))
          add_tensor_location(tensor, locations);
        for (const std::string_view graph : find_fields(attribute, onnx::AttributeProto::kGFieldNumber))
          graphs.push_back(graph);
      }
    }
  };

  for (const auto function : find_fields(characters_of(model), onnx::ModelProto::kFunctionsFieldNumber))
    visit_nodes(function, onnx::FunctionProto::kNodeFieldNumber);
  while (!graphs.empty()) {
    const std::string_view graph = graphs.back();
    graphs.pop_back();
    for (const std::string_view tensor : find_fields(graph, onnx::GraphProto::kInitializerFieldNumber))
      add_tensor_location(tensor, locations);
    visit_nodes(graph, onnx::GraphProto::kNodeFieldNumber);
  }
  return locations;
}

}  // namespace doppio::onnx_format
