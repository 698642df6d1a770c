#include "runtime/stage.h"

#include <unordered_map>

#include "graph/schema.h"

namespace doppio {
namespace {

bool holds_objects(const Value* value) {
  return value != nullptr && (is_boxed(value->dtype) || value->is_optional);
}

bool can_be_planned(const Node& node) {
  return !node.schema->has(kDynamic) && !node.schema->is_expanded_at_load() &&
         std::none_of(node.inputs.begin(), node.inputs.end(), holds_objects) &&
         std::none_of(node.outputs.begin(), node.outputs.end(), holds_objects);
}

// In the graph's order.
std::vector<const Node*> nodes_needed_for(const Graph& graph, const Values& outputs) {
  std::unordered_set<const Value*> read(outputs.begin(), outputs.end());
  const auto is_read = [&](const Value* value) { return read.contains(value); };
  std::vector<const Node*> nodes;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (node->schema->updates == 0 && std::ranges::none_of(node->outputs, is_read)) continue;
    read.insert(node->inputs.begin(), node->inputs.end());
    nodes.push_back(&*node);
  }
  return {nodes.rbegin(), nodes.rend()};
}

class Splitter {
 public:
  std::vector<Stage> split(std::span<const Node* const> nodes, const Values& outputs,
                           const Placement& placement) {
    size_t device = 0;
    for (const Node* node : nodes) {
      const Place* place = placement.find(*node);
      if (place != nullptr && !place->is_on_host()) device = place->device;
      add(*node, device);
    }
    for (size_t index = 0; index < stages_.size(); ++index) find_inputs(index);
    for (const Value* output : outputs) export_value(output);
    for (Stage& stage : stages_) find_shaping_values(stage);
    return std::move(stages_);
  }

 private:
  // Whether a planner can compute the value from constants, shapes, and the inputs in its key.
  bool is_derivable(const Value* value) const {
    return value == nullptr || value->constant || derivable_.contains(value);
  }

  bool is_in_last_stage(const Value* value) const {
    const auto match = stage_of_.find(value);
    return match != stage_of_.end() && match->second + 1 == stages_.size();
  }

  void add(const Node& node, size_t device) {
    const bool is_planned = can_be_planned(node);
    bool starts_stage =
        stages_.empty() || !is_planned || !stages_.back().is_planned || stages_.back().device != device;
    for (size_t index = 0; is_planned && index < node.inputs.size(); ++index) {
      const Value* input = node.inputs[index];
      if (!contains(node.schema->shape_inputs, index) || is_derivable(input)) continue;
      starts_stage |= is_in_last_stage(input);
      derivable_.insert(input);
    }
    if (starts_stage) stages_.emplace_back().is_planned = is_planned;
    stages_.back().device = device;
    stages_.back().nodes.push_back(&node);

    const auto derivable = [&](const Value* input) { return is_derivable(input); };
    const bool derives =
        is_planned && !node.schema->has(kRandom) &&
        (node.schema->has(kReadsShapeOnly) || std::all_of(node.inputs.begin(), node.inputs.end(), derivable));
    for (const Value* output : node.outputs) {
      stage_of_[output] = stages_.size() - 1;
      if (derives) derivable_.insert(output);
    }
  }

  void find_inputs(size_t index) {
    std::unordered_set<const Value*> seen;
    for (const Node* node : stages_[index].nodes) {
      for (const Value* input : node->inputs) {
        if (input == nullptr || input->constant || input->is_state || !seen.insert(input).second) continue;
        stages_[index].inputs.push_back(input);
        export_value(input);
      }
      seen.insert(node->outputs.begin(), node->outputs.end());
    }
  }

  void export_value(const Value* value) {
    const auto match = stage_of_.find(value);
    if (match == stage_of_.end()) return;
    stages_[match->second].outputs.push_back(value);
    stage_of_.erase(match);
  }

  static void find_shaping_values(Stage& stage) {
    const auto is_shaping = [&](const Value* value) { return stage.shaping.contains(value); };
    for (size_t position = stage.nodes.size(); position-- > 0;) {
      const Node& node = *stage.nodes[position];
      const bool needs_all = !node.schema->has(kReadsShapeOnly) &&
                             std::any_of(node.outputs.begin(), node.outputs.end(), is_shaping);
      for (size_t index = 0; index < node.inputs.size(); ++index) {
        if (needs_all || contains(node.schema->shape_inputs, index)) stage.shaping.insert(node.inputs[index]);
      }
    }
  }

  std::vector<Stage> stages_;
  std::unordered_map<const Value*, size_t> stage_of_;  // Of the values that are not exported yet.
  std::unordered_set<const Value*> derivable_;
};

}  // namespace

std::vector<Stage> split_into_stages(const Graph& graph, const Placement& placement,
                                     const std::vector<bool>& wanted) {
  Values outputs;
  for (size_t index = 0; index < graph.outputs().size(); ++index) {
    if (wanted.empty() || wanted[index]) outputs.push_back(graph.outputs()[index]);
  }
  return Splitter().split(nodes_needed_for(graph, outputs), outputs, placement);
}

}  // namespace doppio
