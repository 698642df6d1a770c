// A graph made ready to run: its stages, their plans, and a program for each of its subgraphs.
#pragma once

#include <deque>
#include <map>

#include "runtime/context.h"
#include "runtime/plan_cache.h"

namespace doppio {

class Program {
 public:
  // The first two must outlive it. With `wanted`, it computes only the outputs that have a flag there.
  Program(const Environment& environment, const Graph& graph, std::vector<bool> wanted = {});
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  // `outputs` has an entry for each of the graph's. One that holds a tensor of the result's type and shape
  // may be written in place; any other is replaced, perhaps by a tensor that is shared: see is_private().
  // One that is exactly an input's memory is written in place only if that changes no result.
  // With `prefers_device`, a new one that the device computes stays there.
  void run(Context& context, std::span<const Tensor> inputs, std::span<Tensor> outputs,
           bool prefers_device = false) const;

  // Whether an output never shares memory with an input, a constant or another output.
  bool is_private(size_t output) const { return private_outputs_[output]; }

  bool reads(size_t input) const { return reader_counts_[input] > 0; }
  const std::vector<bool>& wanted() const { return wanted_; }
  const Environment& environment() const { return environment_; }
  const Graph& graph() const { return graph_; }
  const Program& subprogram(const Graph& subgraph) const { return subprograms_.at(&subgraph); }

 private:
  // Values that cross stages have a slot each; the graph's inputs have the first ones.
  struct Unit {
    Stage stage;
    std::vector<size_t> input_slots;
    std::vector<size_t> output_slots;
    std::vector<size_t> expiring_slots;  // Those that no later stage reads.
    mutable PlanCache plans;
  };

  void assign_slots();
  bool is_wanted(size_t output) const { return wanted_.empty() || wanted_[output]; }
  bool would_spoil_input(const Tensor& output, std::span<const Tensor> inputs, const Unit& unit,
                         size_t shared_input) const;
  void run_planned(Context& context, const Unit& unit, std::span<const Tensor> given, Context::Lists& lists,
                   bool prefers_device) const;
  void run_unplanned(Context& context, const Unit& unit, Context::Lists& lists) const;

  const Environment& environment_;
  const Graph& graph_;
  std::vector<bool> wanted_;
  std::deque<Unit> units_;
  std::map<const Graph*, Program> subprograms_;
  std::vector<int> reader_counts_;  // For each slot: the stages, and the graph's outputs.
  std::vector<size_t> output_slots_;
  std::vector<bool> private_outputs_;
};

// Runs If, Loop, Scan or SequenceMap, a node of `program`.
Tensors run_control_flow(const Program& program, Context& context, const Node& node, const Tensors& inputs);

}  // namespace doppio
