// The graphs that training runs: a model with its loss and its backward pass, and the optimiser.
#pragma once

#include "runtime/environment.h"
#include "train/autodiff.h"
#include "train/loss.h"
#include "train/weights.h"

namespace doppio::train {

// The state tensors of the optimiser's graph, each of which has a part for every trained weight.
constexpr std::array<const char*, 4> kBanks = {"weight", "gradient", "first_moment", "second_moment"};

// The state tensor for one weight's part of a bank.
std::string state_name(size_t bank, const std::string& weight);

struct Recipe {
  const Weights& weights;
  const Settings& settings;
  std::vector<Port> batch;  // The model's inputs and then the targets, with every size known.
  bool uses_bfloat16;
};

// It takes the batch and then a uint32 key for dropout, and gives LossTerms' sums and mean.
struct StepGraph {
  std::shared_ptr<Graph> graph;
  Objective objective = {};
  Gradients gradients = {};  // By the weights' state names.
};

// `model` is as it was imported. One that `learns` adds to the gradients, and updates its batch norms.
StepGraph build_step(const Graph& model, const Recipe& recipe, bool learns, const Environment& environment);

// How many of kBanks an optimiser uses.
size_t count_banks(const Settings& settings);

// It takes the first three of the optimiser's factors, for `size` weights.
std::shared_ptr<Graph> build_update(const Settings& settings, int64_t size, const Environment& environment);

// The banks' sizes are multiples of this.
constexpr int64_t kBankRow = 1024;

}  // namespace doppio::train
