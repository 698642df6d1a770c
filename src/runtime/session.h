// A model ready to run, from any number of threads.
#pragma once

#include "core/fork.h"
#include "runtime/mapped_weights.h"
#include "runtime/program.h"

namespace doppio {

class Session {
 public:
  // Runs the passes on `graph`, unless it has been through them.
  Session(std::shared_ptr<Graph> graph, ModelOptions options, Backends backends, Placement placement = {},
          bool is_optimized = false);

  // The tensors of one run: `fill` sets them, and `collect` takes the results. Both get lists that keep
  // their capacity, so that a warm run allocates nothing. See Program::run() for the outputs.
  using Exchange = FunctionRef<void(std::span<Tensor> inputs, std::span<Tensor> outputs)>;
  void run(const RunOptions& options, Exchange fill, Exchange collect) const {
    run(program_, options, fill, collect);
  }

  // The same with a program that computes only the outputs with a flag. It shares the packed weights.
  std::shared_ptr<const Program> program_for(const std::vector<bool>& wanted) const;
  void run(const Program& program, const RunOptions& options, Exchange fill, Exchange collect) const;

  // The same, for callers that can spare the allocations.
  Tensors run(const Tensors& inputs, const RunOptions& options = {}) const;

  // A run does this before its kernels and after them.
  void expect_files_unchanged() const;

  const Environment& environment() const { return environment_; }
  const Graph& graph() const { return *graph_; }
  const Program& program() const { return program_; }

 private:
  class Lease;

  Environment environment_;
  std::shared_ptr<Graph> graph_;
  Program program_;
  std::vector<std::shared_ptr<const FileWatch>> watches_;
  ProcessMark process_;
  mutable Mutex mutex_;
  mutable std::vector<std::unique_ptr<Context>> idle_contexts_;
  mutable std::vector<std::shared_ptr<const Program>> partial_programs_;  // The latest last.
};

}  // namespace doppio
