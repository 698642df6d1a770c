#include "backends/cuda/passes.h"

#include "backends/gpu/image_channels.h"
#include "graph/activation.h"
#include "graph/operators/fused.h"
#include "graph/operators/term.h"
#include "graph/passes/passes.h"
#include "graph/permutation.h"

namespace doppio::cuda {
namespace {

using gpu::pad_image_channels;
using gpu::padded;
using gpu::reads_images;
using operators::Term;

// Weights that change cannot be laid out ahead, so that becomes a step of its own.
Values lay_out_changing_weights(Builder& builder, const Node& node) {
  const operators::Terms in(builder, node);
  if (!node.is("doppio.Conv") || in[fused::kWeight]->constant) return {};
  Term x = in[0];
  Term weight = in[fused::kWeight].transpose(to_channels_last(x->rank()));
  const Shape shape = weight.shape();
  if (reads_images(node, 0)) {
    x = padded(x, -1);
    weight = padded(weight, -1);
  }
  Attributes attributes = node.attributes;
  attributes.set({"kernel_shape", Integers(shape.begin() + 1, shape.end() - 1)});
  Activation().write(attributes);
  Term result = x.op("doppio.BareConv", {weight}, attributes);
  for (const size_t addend : {fused::kBias, fused::kResidual}) {
    if (in.has(addend)) result = result + in[addend];
  }
  return {Activation::read(node.attributes).apply(builder, result)};
}

// Most of a padding mask is zeros, and every head of every layer would read them.
Values summarize_mask(Builder& builder, const Node& node) {
  constexpr size_t kMask = 3;
  if (!node.is("doppio.Attention") || node.inputs.size() != kMask + 1 ||
      node.input(0)->dtype == DType::kFloat32)
    return {};
  const Term mask(builder, node.input(kMask));
  if (mask->rank() < 2) return {};
  Values inputs = node.inputs;
  inputs.push_back(mask.cast(DType::kFloat32).op("Abs").reduce("ReduceMax", {-2}));
  return {builder.op(node.op(), inputs, node.attributes)};
}

}  // namespace

void arrange_for_gpu(Graph& graph, const Folding& folding) {
  merge_projections(graph, folding);
  const Rule rules[] = {pad_image_channels, lay_out_changing_weights, summarize_mask};
  rewrite(graph, folding, rules);
  // Layers that share a mask share its summary.
  simplify(graph, folding);
}

}  // namespace doppio::cuda
