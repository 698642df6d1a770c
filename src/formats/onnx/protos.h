// Questions about a model's messages that the importer needs answered first.
#pragma once

#include <onnx/onnx_pb.h>

#include <map>
#include <string>
#include <vector>

#include "formats/model_file.h"

namespace doppio::onnx_format {

using NodeProtos = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
using Opsets = std::map<std::string, int64_t>;  // By domain; the default one is "".

// "" for the default domain, which has two spellings.
std::string domain_of(const std::string& domain);

// "Conv", "com.microsoft.Gelu".
std::string qualified_name(const std::string& domain, const std::string& name);

// `inherited`, overridden by `imports`.
Opsets read_opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports,
                   Opsets inherited);

ModelMetadata read_metadata(const onnx::ModelProto& model);
Port read_port(const onnx::ValueInfoProto& proto);
Facts read_type(const onnx::TypeProto& type);

// The nodes in an order that can run, which is the file's if that can. Fails on a cycle.
std::vector<const onnx::NodeProto*> sort_nodes(const NodeProtos& nodes);

// A model's local functions.
class Functions {
 public:
  struct Function {
    const onnx::FunctionProto* proto;
    std::vector<onnx::AttributeProto> defaults;
    uint64_t node_count = 0;  // With its own calls inlined; zero until it is counted.
  };

  Functions(const onnx::ModelProto& model, uint32_t nesting_limit);

  // The function that a node calls, or null.
  Function* find(const onnx::NodeProto& node);

  // The number of nodes once every call is inlined. A few lines can nest to billions, so this comes first.
  uint64_t count_inlined(const NodeProtos& nodes, uint32_t depth = 0);

 private:
  std::map<std::string, std::map<std::string, Function>> functions_;  // By name, then by overload.
  uint32_t nesting_limit_;
};

}  // namespace doppio::onnx_format
