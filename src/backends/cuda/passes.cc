#include "backends/cuda/passes.h"

#include "graph/operators/term.h"
#include "graph/passes/passes.h"

namespace doppio::cuda {
namespace {

// Tensor cores read a pixel's channels in units of 8 bytes or more, which an image's three do not fill. The
// padding joins the kernel that transposes the image.
Values pad_image_channels(Builder& builder, const Node& node) {
  constexpr int64_t kChannels = 4;
  if (!node.is("doppio.Conv") || !node.input(1)->constant || !node.input(1)->dim(1).is(kChannels - 1) ||
      node.attributes.integer("group", 1) != 1 || node.input(0)->rank() < 0) {
    return {};
  }
  const auto padded = [&](size_t index, int64_t axis) {
    const operators::Term value(builder, node.input(index));
    return value.op("Pad", {value.integers({0, 1}), nullptr, value.integers({axis})});
  };
  Values inputs = node.inputs;
  inputs[0] = padded(0, -1);
  inputs[1] = padded(1, 1);
  return {builder.op(node.op(), inputs, node.attributes)};
}

// Most of a padding mask is zeros, and every head of every layer would read them.
Values summarize_mask(Builder& builder, const Node& node) {
  constexpr size_t kMask = 3;
  if (!node.is("doppio.Attention") || node.inputs.size() != kMask + 1 ||
      node.input(0)->dtype == DType::kFloat32)
    return {};
  const operators::Term mask(builder, node.input(kMask));
  if (mask->rank() < 2) return {};
  Values inputs = node.inputs;
  inputs.push_back(mask.cast(DType::kFloat32).op("Abs").reduce("ReduceMax", {-2}));
  return {builder.op(node.op(), inputs, node.attributes)};
}

}  // namespace

void arrange_for_gpu(Graph& graph, const Folding& folding) {
  merge_projections(graph, folding);
  const Rule rules[] = {pad_image_channels, summarize_mask};
  rewrite(graph, folding, rules);
  // Layers that share a mask share its summary.
  simplify(graph, folding);
}

}  // namespace doppio::cuda
