// A graph that a task builds around parts of a loaded one. It runs in that one's session, so the two share
// their packed weights and what an engine has tuned.
#pragma once

#include "graph/operators/term.h"
#include "graph/parts.h"
#include "tasks/runner.h"

namespace doppio::tasks::compose {

using operators::Term;

// Once it is finished, any number of threads may run it.
class DerivedGraph {
 public:
  explicit DerivedGraph(Runner source) : source_(std::move(source)) {}

  Graph& graph() { return graph_; }
  Term add_input(const std::string& name, const Facts& facts);

  // An input for each of the loaded graph's, in its order.
  Substitutes add_source_inputs();

  // Computes values of the loaded graph; see doppio::append_part().
  Values append(Substitutes substitutes, const Values& wanted);
  Term term(Value* value) { return {builder_, value}; }

  void finish(const Values& outputs);

  // Any of `outputs` that has its result's type and shape may be written in place.
  void run(const Tensors& inputs, Tensors& outputs, const RunOptions& options) const;

 private:
  Runner source_;
  Graph graph_;
  Folding no_folding_;
  Builder builder_{graph_, graph_.nodes().end(), no_folding_, "compose"};
  std::optional<Program> program_;
};

// Where the port of that name is among `ports`. Fails if there is none.
size_t position_of(const std::vector<Port>& ports, std::string_view name);

}  // namespace doppio::tasks::compose
