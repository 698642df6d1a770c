// What doppio.Forest's kernels share.
#pragma once

#include "graph/operators/ml/forest.h"
#include "runtime/kernel.h"

namespace doppio::cpu::plain {

// Its tables, checked.
Forest read_forest(const Binding& binding);

}  // namespace doppio::cpu::plain
