// Saving where a training run is, as safetensors. docs/training.md gives the format.
#pragma once

#include "formats/safetensors.h"

namespace doppio::train {

// What has been measured so far. NaN stands for what was not.
struct History {
  static constexpr int64_t kStepFigures = 4;
  static constexpr int64_t kEpochFigures = 4;

  std::vector<float> steps;   // For each: the mean loss, and the sums of a Score.
  std::vector<float> epochs;  // For each: the loss and the accuracy in training, and then in validation.

  int64_t step_count() const { return std::ssize(steps) / kStepFigures; }
};

// The weights and moments, by name, wherever they are.
using State = std::map<std::string, Tensor>;

// The name of a tensor that holds an infinity or a NaN; empty if there is none.
std::string find_non_finite(const State& state);

// `identity` is whatever a run must share with this one to go on from it.
void save_checkpoint(const std::string& path, const safetensors::Metadata& identity, const State& state,
                     const History& history);

struct Checkpoint {
  History history;
  safetensors::Metadata metadata;
};

// Fills the state's tensors. Its errors name the path.
Checkpoint load_checkpoint(const std::string& path, const safetensors::Metadata& identity,
                           const State& state);

}  // namespace doppio::train
