// What reading a model file gives.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "core/file.h"
#include "graph/graph.h"

namespace doppio {

// An input or output as the file declares it.
struct Port {
  std::string name;
  Facts facts;
  std::vector<std::string> dim_names;   // One for each dimension; empty unless it is dynamic and named.
  DType key_dtype = DType::kUndefined;  // These two are of a map, or of a sequence's maps.
  DType value_dtype = DType::kUndefined;
};

// "float32[batch,3,224,224]".
std::string describe(const Port& port);

// Whether a port that declares `facts` takes the tensor.
bool suits(const Facts& facts, const Tensor& tensor);

// The same, with the types of a map.
bool suits(const Port& port, const Tensor& tensor);

// What a file says about itself.
struct ModelMetadata {
  std::string producer_name;
  std::string producer_version;
  std::string domain;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  int64_t version = 0;
  std::map<std::string, std::string> properties;
};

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
  std::vector<Port> defaults = {};  // The inputs that were read as weights, since they have initialisers.
  ModelMetadata metadata = {};
};

struct ImportOptions {
  uint64_t memory_limit = uint64_t{1} << 32;
  uint32_t nesting_limit = 32;
  std::vector<const Schema*> custom_operators = {};
  std::vector<std::string> extra_outputs = {};  // Values that the graph gives after its own outputs.
  std::set<std::string> overridden = {};        // Those of ModelFile::defaults that stay inputs.
  std::map<std::string, Tensor> weights = {};   // What replaces the initialisers of these names.
};

// Reads an ONNX file, leaving its weights mapped. Errors do not name the path.
ModelFile import_onnx(const std::string& path, const ImportOptions& options = {});

// The same from these files. Any other external data is opened beside `path`, which may be a folder with its
// final slash; without one, it is missing.
ModelFile import_onnx(const ModelFiles& files, const ImportOptions& options, const std::string& path = {});

}  // namespace doppio
