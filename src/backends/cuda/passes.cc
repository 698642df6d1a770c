#include "backends/cuda/passes.h"

#include "graph/activation.h"
#include "graph/operators/fused.h"
#include "graph/operators/term.h"
#include "graph/passes/passes.h"
#include "graph/permutation.h"

namespace doppio::cuda {
namespace {

using operators::Term;

// Tensor cores read a pixel's channels in units of 8 bytes or more, which an image's three do not fill. The
// padding joins the kernel that transposes the image.
constexpr int64_t kImageChannels = 3;

bool reads_images(const Node& node, size_t input) {
  return node.input(input)->dim(-1).is(kImageChannels) && node.attributes.integer("group", 1) == 1;
}

Term padded(const Term& value, int64_t axis) {
  return value.op("Pad", {value.integers({0, 1}), nullptr, value.integers({axis})});
}

Values pad_image_channels(Builder& builder, const Node& node) {
  const operators::Terms in(builder, node);
  if (node.is("doppio.ConvWeightGradient") && reads_images(node, 1))
    return {in[0].op(node.op(), {padded(in[1], -1)}, node.attributes).slice(-1, 0, kImageChannels)};
  if (!node.is("doppio.Conv") || !in[1]->constant || !reads_images(node, 0)) return {};
  Values inputs = node.inputs;
  inputs[0] = padded(in[0], -1);
  inputs[1] = padded(in[1], 1);
  return {builder.op(node.op(), inputs, node.attributes)};
}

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
