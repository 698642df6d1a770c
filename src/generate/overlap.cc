#include "generate/overlap.h"

#include <set>

#include "graph/builder.h"
#include "graph/operators/experts.h"

namespace doppio::generate {
namespace {

// Of the nodes between the maker of its rows and `experts`, moves those that it needs to the front. Returns
// whether any of the others is a product.
bool hoist_router(std::list<Node>& nodes, Graph::Position experts) {
  std::set<const Node*> needed = {experts->input(Experts::kLogits)->producer};
  std::vector<Graph::Position> router;
  bool has_other_work = false;
  auto first = experts;
  while (first != nodes.begin() && &*std::prev(first) != experts->input(Experts::kX)->producer) {
    if (!needed.contains(&*--first)) {
      has_other_work |= first->is("doppio.BlockLinear");
      continue;
    }
    router.push_back(first);
    for (const Value* input : first->inputs) needed.insert(input != nullptr ? input->producer : nullptr);
  }
  for (const auto node : router) {
    nodes.splice(first, nodes, node);
    first = node;
  }
  return has_other_work;
}

}  // namespace

void overlap_host_experts(Graph& graph, const Placement& placement) {
  const Folding none;
  for (auto node = graph.nodes().begin(); node != graph.nodes().end(); ++node) {
    Graph::refresh(*node);
    const Place* place = placement.find(*node);
    if (!node->is("doppio.Experts") || place == nullptr || !place->is_on_host()) continue;
    if (node->input(Experts::kResidual) == nullptr || !hoist_router(graph.nodes(), node)) continue;

    Builder builder(graph, node, none, node->name);
    Values inputs = node->inputs;
    Value* addend = std::exchange(inputs[Experts::kResidual], nullptr);
    graph.replace(node->outputs[0],
                  builder.op("Add", {builder.op(node->op(), inputs, node->attributes), addend}));
    Graph::release_if_unused(*node);
  }
  graph.sweep();
}

}  // namespace doppio::generate
