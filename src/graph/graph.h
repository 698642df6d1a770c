// The intermediate representation: ONNX's semantics at the newest opset, plus a few fused operators.
#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.h"
#include "graph/attributes.h"
#include "graph/dim.h"

namespace doppio {

struct Node;
struct Schema;

// What is known about a value before it is computed.
struct Facts {
  DType dtype = DType::kUndefined;
  DType item_dtype = DType::kUndefined;  // Of a sequence's items, or a map's values.
  bool is_optional = false;              // Whether it may be Tensor::none() instead.
  std::optional<Dims> shape = {};        // Absent if even the rank is unknown.
  std::optional<Dims> content = {};  // The elements of a small integer tensor that is computed from shapes.
  Tensor constant = {};              // Null unless the value itself is known. It may be unaligned.

  static Facts of(const Tensor& constant);

  // -1 if unknown.
  int rank() const { return shape ? static_cast<int>(shape->size()) : -1; }

  // One dimension, counted from the end if negative; a new symbol if there is no such dimension.
  Dim dim(int axis) const;

  // The number in a constant that has one element.
  std::optional<double> scalar() const;
};

struct Value : Facts {
  std::string name;
  Node* producer = nullptr;      // Null for constants and inputs.
  int reader_count = 0;          // Node inputs and graph outputs that refer to it.
  Value* replacement = nullptr;  // Set by Graph::replace().
  bool is_state = false;         // See Graph::add_state().
};

// An omitted optional input is null.
using Values = std::vector<Value*>;

struct Node {
  const Schema* schema = nullptr;
  std::string name;
  Values inputs;
  Values outputs;  // Never null: an output that the file omits has no readers.
  Attributes attributes;
  bool is_dead = false;  // Nothing reads it, and it no longer counts as a reader.

  std::string_view op() const;
  bool is(std::string_view name) const { return op() == name; }

  // Null if omitted.
  Value* input(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
};

// Nodes in an order that can run. Values keep a count of their readers, not a list: patterns are matched
// from a result back to its producers, and every edit takes constant time.
//
// A subgraph names nothing outside itself. What it captures is passed as the last inputs of both the
// subgraph and its node, and the node's "captures" attribute counts them.
class Graph {
 public:
  using Position = std::list<Node>::iterator;

  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  std::list<Node>& nodes() { return nodes_; }
  const std::list<Node>& nodes() const { return nodes_; }
  const Values& inputs() const { return inputs_; }
  const Values& outputs() const { return outputs_; }

  Value* add_input(std::string name, Facts facts);
  Value* add_constant(const Tensor& tensor, std::string name = {});

  // A tensor that outlives a run, starts as zeros, and stays on the device that first uses it. Only an input
  // that a schema `updates` changes one. Runs of a graph that has any must not overlap.
  Value* add_state(std::string name, DType dtype, const Shape& shape);

  void add_output(Value* value);

  // Inserts a node whose outputs have no facts yet; Builder also infers them. Rejects a wrong number of
  // inputs or outputs.
  Node& insert(Position before, const Schema& schema, Values inputs, Attributes attributes,
               size_t output_count);

  // Moves the readers of `old_value` to `new_value`. Nodes see the change when they are next refreshed.
  void replace(Value* old_value, Value* new_value);
  static void refresh(Node& node);

  // Marks a node dead, and leaves its producers for sweep(): whoever is building may still want them.
  static void abandon(Node& node);

  // If nothing reads `node`, marks it dead, and so on through its producers. Unread constants are freed.
  static void release_if_unused(Node& node);

  // Refreshes every node and output, and erases the nodes that nothing reads.
  void sweep();

 private:
  Value* add_value();

  std::list<Node> nodes_;
  std::vector<std::unique_ptr<Value>> values_;
  Values inputs_;
  Values outputs_;
};

// "float32[?,3,224,224]".
std::string describe(const Facts& facts);

// `node "name" (Conv)`.
std::string describe(const Node& node);

}  // namespace doppio
