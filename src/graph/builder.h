// Adds nodes to a graph, inferring their types and folding constants as it goes.
#pragma once

#include <functional>

#include "graph/schema.h"

namespace doppio {

// Computes one node; an omitted input is a null tensor. The runtime supplies it.
using Evaluator = std::function<Tensors(const Node& node, const Tensors& inputs)>;

// Whether, and how eagerly, nodes whose inputs are all constant are computed at once.
struct Folding {
  Evaluator evaluate = nullptr;
  size_t small_bytes = 0;      // Results up to this size are always folded.
  bool folds_weights = false;  // So are larger ones, unless they are much larger than their inputs.
  bool folds_halves = true;    // Whether results in float16 or bfloat16 are, which rounds them.
};

class Builder {
 public:
  // Inserts before `position`. New nodes take `name`, so that errors and profiles point into the file.
  Builder(Graph& graph, Graph::Position position, const Folding& folding, std::string name = {});

  virtual ~Builder() = default;

  void rename(std::string name) { name_ = std::move(name); }

  Value* op(std::string_view op, Values inputs, Attributes attributes = {});
  virtual Values op(std::string_view op, Values inputs, Attributes attributes, size_t output_count);

  const Graph& graph() const { return graph_; }

  Value* constant(const Tensor& tensor) { return graph_.add_constant(tensor); }
  Value* scalar(double value, DType dtype) { return constant(Tensor::scalar(value, dtype)); }
  Value* integers(const Integers& values) { return constant(Tensor::from(values)); }

  // Each returns `value` itself if there is nothing to do.
  Value* cast(Value* value, DType dtype);
  Value* transpose(Value* value, const Integers& permutation);

  // A zero in `shape` means zero, and one -1 is inferred.
  Value* reshape(Value* value, const Shape& shape);

  // Adds a subgraph's nodes, reading `arguments` for its inputs, and returns its outputs.
  Values copy_in(const Graph& subgraph, const Values& arguments);

  // Infers the outputs of a node that is in the graph already. Returns what should replace them if the node
  // is expanded at load or folds, otherwise nothing.
  Values complete(Node& node);

 private:
  Values fold(const Node& node);

  Graph& graph_;
  Graph::Position position_;
  const Folding& folding_;
  std::string name_;
};

// The shape of a value whose sizes are all known, as they are when a node is expanded for a plan.
Shape shape_of(const Value* value);

}  // namespace doppio
