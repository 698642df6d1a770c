// The query, key and value projections of an attention block, or a gate and what it gates, read one input.
#include <unordered_map>
#include <utility>

#include "graph/activation.h"
#include "graph/operators/fused.h"
#include "graph/passes/passes.h"

namespace doppio {
namespace {

bool can_merge(const Node& node) {
  if (!node.is("doppio.Linear") || node.input(fused::kResidual) != nullptr) return false;
  const Value* weight = node.input(fused::kWeight);
  const Value* bias = node.input(fused::kBias);
  return weight->constant && weight->constant.size() > 0 && weight->dtype == node.input(0)->dtype &&
         (bias == nullptr || (bias->constant && bias->dtype == weight->dtype)) &&
         Activation::read(node.attributes).kind == Activation::Kind::kNone;
}

int column_axis(const Node& linear) { return linear.attributes.flag("transposed") ? 0 : 1; }

bool are_alike(const Node& left, const Node& right) {
  const int depth_axis = 1 - column_axis(left);
  return column_axis(left) == column_axis(right) &&
         left.input(fused::kWeight)->dim(depth_axis) == right.input(fused::kWeight)->dim(depth_axis);
}

// Returns a value for each sibling's output.
Values merge(Builder& builder, const std::vector<const Node*>& siblings) {
  const Node& first = *siblings.front();
  Values weights;
  Values biases;
  Integers columns;
  bool has_bias = false;
  for (const Node* sibling : siblings) {
    const Value* weight = weights.emplace_back(sibling->input(fused::kWeight));
    columns.push_back(weight->dim(column_axis(first)).value());
    Value* bias = sibling->input(fused::kBias);
    has_bias |= bias != nullptr;
    biases.push_back(bias != nullptr ? bias
                                     : builder.constant(Tensor::zeros(weight->dtype, {columns.back()})));
  }
  Value* merged = builder.op("doppio.Linear",
                             {first.input(0), builder.op("Concat", weights, {{"axis", column_axis(first)}}),
                              has_bias ? builder.op("Concat", biases, {{"axis", 0}}) : nullptr},
                             first.attributes);
  return builder.op("Split", {merged, builder.integers(columns)}, {{"axis", -1}}, siblings.size());
}

}  // namespace

void merge_projections(Graph& graph, const Folding& folding) {
  // More would be a whole decoder's cross-attention, whose results would then all be alive at once.
  constexpr size_t kMostMerged = 4;

  std::unordered_map<const Value*, std::vector<Graph::Position>> readers;
  std::vector<std::vector<Graph::Position>> groups;
  for (auto node = graph.nodes().begin(); node != graph.nodes().end(); ++node) {
    if (!can_merge(*node)) continue;
    std::vector<Graph::Position>& group = readers[node->input(0)];
    if (!group.empty() && (group.size() == kMostMerged || !are_alike(*group.front(), *node))) {
      groups.push_back(std::exchange(group, {}));
    }
    group.push_back(node);
  }
  for (auto& [input, group] : readers) groups.push_back(std::move(group));

  for (const std::vector<Graph::Position>& group : groups) {
    if (group.size() < 2) continue;
    std::vector<const Node*> siblings;
    for (const Graph::Position& node : group) {
      Graph::refresh(*node);
      siblings.push_back(&*node);
    }
    Builder builder(graph, group.front(), folding, group.front()->name);
    const Values results = merge(builder, siblings);
    for (size_t index = 0; index < group.size(); ++index)
      graph.replace(group[index]->outputs[0], results[index]);
  }
  graph.sweep();
}

}  // namespace doppio
