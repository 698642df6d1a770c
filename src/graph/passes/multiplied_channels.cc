#include "graph/operators/fused.h"
#include "graph/passes/passes.h"

namespace doppio {
namespace {

Values repeat_channels(Builder& builder, const Node& node) {
  constexpr int64_t kMostMultiplier = 8;
  if (!node.is("doppio.Conv") || !node.input(fused::kWeight)->constant ||
      !is_floating(node.outputs[0]->dtype))
    return {};
  const Shape& weight = node.input(fused::kWeight)->constant.shape();
  const int64_t channels = node.attributes.integer("group", 1);
  const int64_t multiplier = weight[0] / channels;
  if (weight[1] != 1 || channels == 1 || multiplier < 2 || multiplier > kMostMultiplier ||
      !node.input(0)->dim(-1).is(channels))
    return {};
  Integers sources(weight[0]);
  for (int64_t output = 0; output < weight[0]; ++output) sources[output] = output / multiplier;
  Values inputs = node.inputs;
  inputs[0] = builder.op("Gather", {inputs[0], builder.integers(sources)}, {{"axis", -1}});
  Attributes attributes = node.attributes;
  attributes.set({"group", weight[0]});
  return {builder.op(node.op(), inputs, attributes)};
}

}  // namespace

void repeat_multiplied_channels(Graph& graph, const Folding& folding) {
  const Rule rules[] = {repeat_channels};
  rewrite(graph, folding, rules);
}

}  // namespace doppio
