#pragma once

#include "graph/builder.h"

namespace doppio {

// For the CPU, which would copy twice. One projection often gives the queries, keys and values, which are
// transposed together and then parted. This parts them first, and leaves the transpose to doppio.Attention.
void part_joint_projections(Graph& graph, const Folding& folding);

}  // namespace doppio
