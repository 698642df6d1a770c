// A model's weights and its optimiser's state on their device, and the programs that change them.
#pragma once

#include "runtime/program.h"
#include "train/exchange.h"
#include "train/step_graph.h"

namespace doppio::train {

// Sums over some samples.
struct Score {
  double loss = 0;
  double hits = 0;
  double count = 0;

  void operator+=(const Score& other) {
    loss += other.loss;
    hits += other.hits;
    count += other.count;
  }
};

class Trainer {
 public:
  // `import` gives the model, as Subject::graph does. The recipe's references must outlive this.
  Trainer(std::function<std::shared_ptr<Graph>()> import, Recipe recipe, Environment& environment);

  const Objective& objective() const { return learning_.objective; }
  int64_t trained_size() const { return trained_size_; }

  // From now on, the gradients are summed over the ranks. It must come before the first step.
  void join(parallel::Ranks& ranks);

  // Runs `passes`, which calls learn() for each of this rank's batches in a step. See Exchange::sum_during().
  void sum_gradients(FunctionRef<void()> passes);

  // Adds a batch's gradients to the sums. Also gives the mean loss.
  std::pair<Score, float> learn(Tensors batch, uint32_t key, const RunOptions& options);

  // Changes the weights by those sums. `step` counts from 1.
  void update(double rate, int64_t step, const RunOptions& options);

  // On the first `samples` of a batch, changing nothing.
  Score evaluate(Tensors batch, int64_t samples);

  // The weights and their moments, by state name. The tensors are the state itself, wherever that is.
  const std::map<std::string, Tensor>& lasting_state() const { return lasting_; }

 private:
  void allocate_state();
  void lend_state(const Graph& graph);
  Tensors run(const Program& program, const Tensors& inputs, const RunOptions& options);

  std::function<std::shared_ptr<Graph>()> import_;
  Recipe recipe_;
  Environment& environment_;
  StepGraph learning_;
  std::shared_ptr<Graph> updating_;
  std::shared_ptr<Graph> evaluating_;
  int64_t trained_size_ = 0;
  std::map<std::string, Tensor> states_;
  std::map<std::string, Tensor> lasting_;
  std::unique_ptr<Program> learn_;
  std::unique_ptr<Program> update_;
  std::unique_ptr<Program> evaluate_;
  Context context_;                     // One for all three, so that they share an arena.
  int64_t passes_ = 0;                  // In this step.
  std::unique_ptr<Exchange> exchange_;  // Null on one rank.
};

}  // namespace doppio::train
