// The names that a graph or a function body can see.
#pragma once

#include <string>
#include <unordered_map>

#include "graph/graph.h"

namespace doppio::onnx_format {

// The outer values that the subgraphs of one node read, in the order of their extra inputs.
class Captures {
 public:
  const Values& values() const { return values_; }

  // The input of `subgraph` that stands for `outer`; the subgraph has `own_inputs` before its captures.
  Value* pass(Value* outer, Graph& subgraph, size_t own_inputs);

  // Gives `subgraph` an input for each capture that it lacks, such as those of the node's other branch.
  void complete(Graph& subgraph, size_t own_inputs) const;

 private:
  Values values_;
  std::unordered_map<const Value*, size_t> positions_;
};

class Scope {
 public:
  // The main graph, or a function body, which sees nothing outside itself.
  explicit Scope(Graph& graph) : graph_(graph) {}

  // A subgraph with `own_inputs` inputs.
  Scope(Graph& graph, Scope& outer, Captures& captures, size_t own_inputs)
      : graph_(graph), outer_(&outer), captures_(&captures), own_inputs_(own_inputs) {}

  Graph& graph() const { return graph_; }
  bool defines(const std::string& name) const { return values_.contains(name); }

  // `value` is null for an argument that a function's caller omitted.
  void define(const std::string& name, Value* value);

  // Null for the empty name; fails on one that is not defined.
  Value* find(const std::string& name);

 private:
  Graph& graph_;
  Scope* outer_ = nullptr;
  Captures* captures_ = nullptr;
  size_t own_inputs_ = 0;
  std::unordered_map<std::string, Value*> values_;
};

}  // namespace doppio::onnx_format
