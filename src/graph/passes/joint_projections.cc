#include "graph/passes/joint_projections.h"

#include "graph/operators/fused.h"
#include "graph/passes/pattern.h"
#include "graph/permutation.h"

namespace doppio {
namespace {

using namespace pattern;

// One position along the first axis of a value, without that axis.
struct Selection {
  Value* whole = nullptr;
  int64_t position = 0;
};

Selection as_selection(const Value* value) {
  if (const Node* gather = made_only_for_this(value, "Gather")) {
    const Value* index = gather->input(1);
    if (gather->attributes.integer("axis", 0) != 0 || index->rank() != 0 || !index->constant) return {};
    return {gather->input(0), index->constant.to_integers()[0]};
  }
  const Node* squeeze = made_only_for_this(value, "Squeeze");
  if (squeeze == nullptr || constant_axes(*squeeze, 1, squeeze->input(0)->rank()) != Integers{0}) return {};
  const Node* cut = squeeze->input(0)->producer;
  const auto is_one = [](const Value* piece) { return piece->dim(0).is(1); };
  if (cut == nullptr || !cut->is("Split") || cut->attributes.integer("axis", 0) != 0 ||
      !std::ranges::all_of(cut->outputs, is_one))
    return {};
  return {cut->input(0), std::ranges::find(cut->outputs, squeeze->input(0)) - cut->outputs.begin()};
}

Values select_before_transposing(Builder& builder, const Node& node) {
  constexpr int64_t kDepthAxis = 4;
  if (!node.is("doppio.Attention")) return {};
  Values inputs = node.inputs;
  Attributes attributes = node.attributes;
  for (size_t index = 0; index < std::size(fused::kAttentionLayouts); ++index) {
    const auto [whole, position] = as_selection(inputs[index]);
    auto [source, permutation] = as_transposed(whole);
    if (source == nullptr || permutation.back() != kDepthAxis) return {};
    const int64_t axis = permutation[0];
    permutation.erase(permutation.begin());
    for (int64_t& later : permutation) later -= later > axis ? 1 : 0;
    Value* place = builder.scalar(static_cast<double>(position), DType::kInt64);
    inputs[index] = builder.op("Gather", {source, place}, {{"axis", axis}});
    attributes.set({fused::kAttentionLayouts[index],
                    compose(permutation, attributes.integers(fused::kAttentionLayouts[index]))});
  }
  return {builder.op(node.op(), inputs, attributes)};
}

}  // namespace

void part_joint_projections(Graph& graph, const Folding& folding) {
  const Rule rules[] = {select_before_transposing};
  rewrite(graph, folding, rules);
}

}  // namespace doppio
