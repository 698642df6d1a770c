// Running nodes one at a time on the CPU, with no plan: for constant folding, for operators whose shapes
// depend on data, and for strings and sequences.
#pragma once

#include <unordered_map>

#include "runtime/environment.h"

namespace doppio {

// Returns a tensor for each output; one that nothing reads may be null.
Tensors evaluate(const Environment& environment, const Node& node, const Tensors& inputs);

using Bindings = std::unordered_map<const Value*, Tensor>;

// A node's inputs, from its constants and `bindings`.
Tensors inputs_of(const Node& node, const Bindings& bindings);

// Adds a node's results to `bindings`; fails if one that is read is missing.
void bind_outputs(const Node& node, const Tensors& results, Bindings& bindings);

// Folding for a model's passes.
Folding load_time_folding(const Environment& environment);

// The outputs of a node whose inputs' shapes, and the elements of its shape inputs, are all known.
std::vector<Operand> infer_operands(const Environment& environment, const Node& node,
                                    std::span<const Facts* const> inputs);

// Fills `graph` with the node's expansion, which takes one input for each of the node's that is present.
// Returns its results, where one that nothing reads may be null.
Values expand_node(const Environment& environment, const Node& node, std::span<const Facts* const> inputs,
                   Graph& graph);

// A null tensor has no dtype.
std::vector<Facts> facts_of(const Tensors& tensors);

// Pointers to `facts`, with null for those that have no dtype.
std::vector<const Facts*> present(const std::vector<Facts>& facts);

}  // namespace doppio
