// Summing the ranks' gradients while the backward pass is still making them.
//
// The weights lie in the order of their first use, so their gradients are finished from the bank's end to its
// start. The bank is cut into buckets in that order, and each is started by a step of the plan that follows
// the last kernel to write to it.
#pragma once

#include "parallel/ranks.h"

namespace doppio::train {

class Exchange {
 public:
  // `states` has the bank, and each weight's part of it. The graph must not have been planned yet.
  Exchange(parallel::Ranks& ranks, Environment& environment, const Graph& graph,
           const std::map<std::string, Tensor>& states);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() = default;

  // Leaves the bank summed. Every rank must be about to call this, and `passes` must call last_pass().
  void sum_during(FunctionRef<void()> passes);

  // The options for the run that completes the gradients.
  RunOptions last_pass(RunOptions options);

 private:
  void start_up_to(size_t count, Stream* stream);

  std::unique_ptr<parallel::Reduction> reduction_;
  bool is_last_pass_ = false;
  size_t started_ = 0;
};

}  // namespace doppio::train
