// Letting a GPU work while the CPU runs a layer's experts.
#pragma once

#include "runtime/placement.h"

namespace doppio::generate {

// Experts on the host stop waiting for their addend, which is often a shared expert's result, and their
// router goes ahead of whatever computes that.
void overlap_host_experts(Graph& graph, const Placement& placement);

}  // namespace doppio::generate
