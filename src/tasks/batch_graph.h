// A graph that a task runs on batches of rows: texts, or images.
#pragma once

#include "core/fork.h"
#include "tasks/model_source.h"
#include "tasks/runner.h"

namespace doppio::tasks {

struct BatchOptions {
  RunOptions run = {};
  std::function<void(size_t done)> progress = nullptr;

  // In place of the graph, for a server that joins its clients' rows: from sets of inputs, of one row each,
  // to their outputs. Both are in the model's order.
  std::function<std::vector<Tensors>(const std::vector<Tensors>&)> run_model = nullptr;
};

// Any number of threads may use one at once.
class BatchGraph {
 public:
  // The output is the first of `outputs` that the graph has, or else its first.
  BatchGraph(Runner runner, const ModelSource& files, std::initializer_list<std::string_view> outputs);

  const Runner& runner() const { return runner_; }
  const Port& output() const { return runner_.outputs()[output_]; }
  bool is_on_device() const { return runner_.session().environment().preferred().device() != nullptr; }

  // `inputs`, with a stand-in for each other input of an export: an empty cache, or the other tower's.
  Tensors complete(NamedTensors inputs) const;

  // Whether several rows of such inputs give what each would alone.
  bool can_join(const Tensors& inputs) const;

  // The output of each batch, as float32.
  Tensors run(const std::vector<Tensors>& batches, const BatchOptions& options) const;

 private:
  Runner runner_;
  size_t output_ = 0;
  bool is_ours_;  // Its family's graph, whose rows are independent.
  int64_t image_side_;
  mutable Mutex mutex_;
  mutable std::map<Shape, bool> verdicts_;
};

}  // namespace doppio::tasks
