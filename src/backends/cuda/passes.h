// What the graph gains on a GPU alone.
#pragma once

#include "graph/builder.h"

namespace doppio::cuda {

// After its precision is settled.
void arrange_for_gpu(Graph& graph, const Folding& folding);

}  // namespace doppio::cuda
