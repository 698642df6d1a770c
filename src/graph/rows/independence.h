// Proves that a graph treats each row of its inputs alone, so that several callers' rows can share a run.
#pragma once

#include "graph/builder.h"

namespace doppio {

// Returns if, for inputs with these types and these sizes after the first, row i of each output is the same
// function of row i of the inputs, whatever i and the number of rows are. If the graph fixes that number, it
// holds for that number. Otherwise it fails with Fault::kUnsupported, and names the node that the proof stops
// at. It reads no element of the inputs, and calls `evaluate` for small values that depend only on shapes.
void check_row_independence(const Graph& graph, std::span<const Tensor> inputs, const Evaluator& evaluate);

}  // namespace doppio
