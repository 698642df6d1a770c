#include "graph/parts.h"

#include <algorithm>
#include <unordered_set>

#include "core/function_ref.h"
#include "graph/schema.h"

namespace doppio {
namespace {

using ValueSet = std::unordered_set<const Value*>;

bool has_any_of(const ValueSet& set, const Values& values) {
  return std::ranges::any_of(values, [&](const Value* value) { return set.contains(value); });
}

// The values that computing `wanted` reads or makes, going back no further than those that are given.
ValueSet find_sources(const Graph& graph, const Values& wanted, FunctionRef<bool(const Value*)> is_given) {
  ValueSet needed(wanted.begin(), wanted.end());
  const auto is_missing = [&](const Value* value) { return needed.contains(value) && !is_given(value); };
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (std::ranges::any_of(node->outputs, is_missing))
      needed.insert(node->inputs.begin(), node->inputs.end());
  }
  return needed;
}

}  // namespace

Values find_invariants(const Graph& graph, const Values& varying) {
  ValueSet changing(varying.begin(), varying.end());
  ValueSet steady(graph.inputs().begin(), graph.inputs().end());
  Values candidates;
  for (const Node& node : graph.nodes()) {
    // A subgraph or a caller's operator may be random too.
    const bool is_pure = !node.schema->has(kRandom) && !node.schema->has(kControlFlow) &&
                         find_schema(node.op()) == node.schema;
    if (!is_pure || has_any_of(changing, node.inputs)) {
      changing.insert(node.outputs.begin(), node.outputs.end());
    } else if (!node.schema->has(kReadsShapeOnly) && has_any_of(steady, node.inputs)) {
      steady.insert(node.outputs.begin(), node.outputs.end());
      candidates.insert(candidates.end(), node.outputs.begin(), node.outputs.end());
    }
  }
  const ValueSet read =
      find_sources(graph, graph.outputs(), [&](const Value* value) { return steady.contains(value); });
  std::erase_if(candidates, [&](const Value* value) { return !read.contains(value); });
  return candidates;
}

Values append_part(Graph& target, const Graph& source, Substitutes substitutes, const Values& wanted) {
  const auto is_given = [&](const Value* value) { return substitutes.contains(value); };
  const ValueSet needed = find_sources(source, wanted, is_given);
  const auto copies_of = [&](Values values) {
    for (Value*& value : values) {
      if (value == nullptr) continue;
      if (value->constant && !is_given(value))
        substitutes[value] = target.add_constant(value->constant, value->name);
      value = substitutes.at(value);
    }
    return values;
  };

  const auto is_missing = [&](const Value* value) { return needed.contains(value) && !is_given(value); };
  for (const Node& node : source.nodes()) {
    if (std::ranges::none_of(node.outputs, is_missing)) continue;
    Node& copy = target.insert(target.nodes().end(), *node.schema, copies_of(node.inputs), node.attributes,
                               node.outputs.size());
    copy.name = node.name;
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      static_cast<Facts&>(*copy.outputs[index]) = *node.outputs[index];
      copy.outputs[index]->name = node.outputs[index]->name;
      substitutes.try_emplace(node.outputs[index], copy.outputs[index]);
    }
  }
  return copies_of(wanted);
}

}  // namespace doppio
