// Adding an adapter's updates to its model's own weights.
#pragma once

#include "models/checkpoint_index.h"

namespace doppio::quantize {

// Each adapted matrix becomes float32, whose rows are computed when they are read.
void merge_adapter(models::CheckpointIndex& index, const std::string& folder);

}  // namespace doppio::quantize
