// For the CPU, which generates no kernels, and would copy out both halves of a gated layer's projection.
#pragma once

#include "graph/builder.h"

namespace doppio {

// Makes a doppio.GatedHalves of one half of a tensor times an activation of the other, as in SwiGLU.
void fuse_gates(Graph& graph, const Folding& folding);

}  // namespace doppio
