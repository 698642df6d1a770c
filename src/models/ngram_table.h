// Embeddings of the n-grams that end at each token, found by hashes. The table may be far larger than memory,
// so it stays in its files, and the host looks rows up for each step.
#pragma once

#include "models/dimensions.h"
#include "nn/step.h"

namespace doppio::models {

// `layer` is such as "blk.1.". A model with one table has it, and its hashes' constants, outside that layer.
nn::HostRows ngram_rows(const Checkpoint& checkpoint, const std::string& layer);

}  // namespace doppio::models
