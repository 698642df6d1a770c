// A checkpoint whose tensors are made on demand, for a reader that holds one at a time.
#pragma once

#include "models/checkpoint.h"

namespace doppio::models {

struct PendingTensor {
  Shape shape;
  std::function<EncodedTensor()> read;  // It copies the tensor if the convention changes it.
};

struct CheckpointIndex {
  Checkpoint header;  // Without tensors.
  std::map<std::string, PendingTensor> tensors;
};

CheckpointIndex index_checkpoint(const std::string& path, Part part = Part::kWhole);

}  // namespace doppio::models
