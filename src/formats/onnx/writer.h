// Writing a new ONNX file.
#pragma once

#include "formats/model_file.h"
#include "formats/onnx/document.h"

namespace onnx {
class TensorProto;
}

namespace doppio::onnx_format {

// The key, in a model's metadata, of the names of the initialisers to train. Each ends in a line feed.
constexpr const char* kParametersKey = "doppio.parameters";

struct Initializer {
  std::string name;
  Tensor tensor;
  bool is_parameter = false;
};

struct ModelDraft {
  std::vector<Port> inputs = {};  // These and the outputs are tensors of a known rank.
  std::vector<Port> outputs = {};
  std::vector<Initializer> initializers = {};
  std::vector<NodeEntry> nodes = {};  // In an order that can run, and with any attribute but a subgraph.
};

// The nodes are of opset 21, or of the first later one that has them all.
std::string serialize_draft(const ModelDraft& draft);

// Sets the type, the shape and the elements.
void write_tensor(const Tensor& tensor, onnx::TensorProto& proto);

}  // namespace doppio::onnx_format
