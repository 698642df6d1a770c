#include "graph/passes/fusions.h"

namespace doppio {
namespace {

using namespace pattern;

Values fuse_linear(Builder& builder, const Node& node) {
  if (!node.is("MatMul") || !is_fusable(node.outputs[0]) || node.input(1)->rank() != 2) return {};
  Value* transposed = as_transposed(node.input(1)).source;
  Value* weight = transposed != nullptr ? transposed : node.input(1);
  const Value* stored = argument_of(weight, "DequantizeLinear");
  if (!(stored != nullptr ? stored : weight)->constant && !weight->is_state) return {};
  const bool swaps = transposed != nullptr && as_transposed(node.input(1)).permutation[0] == 1;
  return {builder.op("doppio.Linear", {node.input(0), weight}, {{"transposed", swaps ? 1 : 0}})};
}

}  // namespace

void fuse_operators(Graph& graph, const Folding& folding) {
  const Rule rules[] = {
      fusions::fuse_norm,
      fusions::fuse_log_softmax,
      fusions::absorb_norm_weights,
      fusions::fuse_activation,
      fusions::fuse_attention,
      fusions::absorb_attention_layouts,
      fusions::lift_integer_product,
      fusions::lift_integer_bias,
      fusions::lift_integer_pool,
      fuse_linear,
  };
  rewrite(graph, folding, rules);
}

void arrange(Graph& graph, const Folding& folding) {
  simplify(graph, without_weights(folding));
  fuse_operators(graph, without_weights(folding));
  use_channels_last(graph, folding);
  // The layout leaves transposes to cancel, and folding has made more weights constant.
  simplify(graph, folding);
  fuse_operators(graph, folding);
}

}  // namespace doppio
