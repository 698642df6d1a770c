// Taking parts of a graph that has been through its passes, to run them in other graphs.
#pragma once

#include <unordered_map>

#include "graph/graph.h"

namespace doppio {

// For a loop in which only the inputs `varying` change: the values that can be computed before it, and that
// the rest of the graph reads. Those that follow from shapes alone are left out, since a plan folds them.
Values find_invariants(const Graph& graph, const Values& varying);

// From values of one graph to those that stand for them in another.
using Substitutes = std::unordered_map<const Value*, Value*>;

// Appends to `target` the nodes of `source` that compute `wanted` from the values that have substitutes, and
// returns the results. The copies share their weights with the originals. `source` has no state.
Values append_part(Graph& target, const Graph& source, Substitutes substitutes, const Values& wanted);

}  // namespace doppio
