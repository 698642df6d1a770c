#include "tasks/compose/derived_graph.h"

namespace doppio::tasks::compose {

Term DerivedGraph::add_input(const std::string& name, const Facts& facts) {
  return term(graph_.add_input(name, facts));
}

Substitutes DerivedGraph::add_source_inputs() {
  Substitutes inputs;
  for (const Value* input : source_.session().graph().inputs())
    inputs[input] = add_input(input->name, *input);
  return inputs;
}

Values DerivedGraph::append(Substitutes substitutes, const Values& wanted) {
  return append_part(graph_, source_.session().graph(), std::move(substitutes), wanted);
}

void DerivedGraph::finish(const Values& outputs) {
  for (Value* output : outputs) graph_.add_output(output);
  graph_.sweep();
  program_.emplace(source_.session().environment(), graph_);
}

void DerivedGraph::run(const Tensors& inputs, Tensors& outputs, const RunOptions& options) const {
  outputs.resize(graph_.outputs().size());
  source_.session().run(
      *program_, options,
      [&](std::span<Tensor> given, std::span<Tensor> results) {
        std::ranges::copy(inputs, given.begin());
        std::ranges::copy(outputs, results.begin());
      },
      [&](std::span<Tensor>, std::span<Tensor> results) { std::ranges::copy(results, outputs.begin()); });
}

size_t position_of(const std::vector<Port>& ports, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found == ports.end())
    fail(Fault::kUnsupported, "it has no \"{}\", as Stable Audio 3's graph of that name does", name);
  return found - ports.begin();
}

}  // namespace doppio::tasks::compose
