// Measuring an importance matrix: a step's graph gets outputs that sum the squared inputs of its products.
#pragma once

#include "graph/operators/term.h"
#include "models/checkpoint.h"
#include "quantize/importance.h"

namespace doppio::quantize {

class InputProbe {
 public:
  // `checkpoint` must outlive it.
  explicit InputProbe(const models::Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  // The graph must not be fused, and its tokens not padded.
  void attach(Graph& graph);

  // Takes the outputs of a step, of which the last are those that attach() added.
  void add(std::span<const Tensor> outputs);

  const std::map<std::string, SquaredInputs>& totals() const { return totals_; }

 private:
  void watch(Graph& graph, std::vector<std::string> modules, Value* sums, Value* counts);
  void watch_product(Graph& graph, const std::string& module, const operators::Term& x);
  void watch_experts(Graph& graph, Builder& builder, const Node& node);

  const models::Checkpoint& checkpoint_;
  std::vector<std::vector<std::string>> modules_;  // For each pair of outputs, those that have that input.
  std::map<std::string, SquaredInputs> totals_;
};

}  // namespace doppio::quantize
