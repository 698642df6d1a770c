// What reading a model file gives.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/file.h"
#include "graph/graph.h"

namespace doppio {

// An input or output as the file declares it.
struct Port {
  std::string name;
  Facts facts;
  std::vector<std::string> dim_names;  // One for each dimension; empty unless it is dynamic and named.
};

// "float32[batch,3,224,224]".
std::string describe(const Port& port);

// Whether a port that declares `facts` takes the tensor.
bool suits(const Facts& facts, const Tensor& tensor);

struct OperatorUse {
  std::string name;
  size_t count = 0;
  bool is_supported = true;
};

// A model's files: its own under "", and its external data under the locations that it gives.
using ModelFiles = std::map<std::string, std::shared_ptr<const MappedFile>>;

struct ModelFile {
  std::shared_ptr<Graph> graph;  // It cannot run unless every operator is supported.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<OperatorUse> operators;  // Sorted by name.
  ModelFiles files;
};

struct ImportOptions {
  uint64_t memory_limit = uint64_t{1} << 32;
  uint32_t nesting_limit = 32;
  std::vector<const Schema*> custom_operators = {};
  std::vector<std::string> extra_outputs = {};  // Values that the graph gives after its own outputs.
};

// Reads an ONNX file, leaving its weights mapped. Errors do not name the path.
ModelFile import_onnx(const std::string& path, const ImportOptions& options = {});

// The same, from these files and no others.
ModelFile import_onnx(const ModelFiles& files, const ImportOptions& options);

}  // namespace doppio
