// Splitting a graph where shapes start to depend on data, and where it moves to another device. Most models
// are one stage.
#pragma once

#include <unordered_set>
#include <vector>

#include "runtime/placement.h"

namespace doppio {

// Consecutive nodes that one plan can cover, given its inputs' shapes and the elements of a few of them.
// Values that pass between stages are tensors on the heap.
struct Stage {
  std::vector<const Node*> nodes;
  bool is_planned = true;  // Otherwise it is one node, which is evaluated.
  size_t device = 0;       // Among the model's.

  std::vector<const Value*> inputs;  // Without constants.
  std::vector<const Value*> outputs;

  // The values whose elements decide some shape. Those that are inputs are part of a plan's key; the others
  // are computed while planning.
  std::unordered_set<const Value*> shaping;
};

// `wanted` has a flag for each of the graph's outputs, or is empty for all. What only the others need is left
// out.
std::vector<Stage> split_into_stages(const Graph& graph, const Placement& placement = {},
                                     const std::vector<bool>& wanted = {});

}  // namespace doppio
