// Smaller weights for a checkpoint that is about to run, with no file written.
#pragma once

#include "core/threads.h"
#include "models/checkpoint.h"

namespace doppio::quantize {

// Rounds the matrices to Q8_0, but for tables of positions and those whose rows are not whole blocks.
void round_matrices(models::Checkpoint& checkpoint, const Threads& threads);

}  // namespace doppio::quantize
