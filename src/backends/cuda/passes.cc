#include "backends/cuda/passes.h"

#include "backends/cuda/attention_rules.h"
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

Term with_epilogue(Term result, const Node& node) {
  for (const size_t addend : {fused::kBias, fused::kResidual}) {
    if (node.input(addend) != nullptr) result = result + result.with(node.input(addend)).cast_like(result);
  }
  return result.with(Activation::read(node.attributes).apply(result.builder(), result));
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
  return {with_epilogue(x.op("doppio.BareConv", {weight}, attributes), node)};
}

// Tensor cores want rows of whole units of 16 bytes, and are several times slower on any other.
Values pad_columns(Builder& builder, const Node& node) {
  constexpr int64_t kUnit = 8;
  constexpr int64_t kFewestColumns = 32;
  const operators::Terms in(builder, node);
  if ((!node.is("doppio.Conv") && !node.is("doppio.Linear")) || node.attributes.integer("group", 1) != 1 ||
      in.has(fused::kResidual) || !in[fused::kWeight]->constant ||
      element_size(in[fused::kWeight]->dtype) != sizeof(uint16_t)) {
    return {};
  }
  const int axis = node.is("doppio.Conv") || node.attributes.flag("transposed") ? 0 : 1;
  const int64_t columns = in[fused::kWeight].size(axis);
  if (columns % kUnit == 0 || columns < kFewestColumns) return {};
  const auto pad = [&](const Term& term, int along) {
    return term.op("Pad", {term.integers({0, kUnit - columns % kUnit}), nullptr, term.integers({along})});
  };
  const Term weight = pad(in[fused::kWeight], axis);
  if (!weight->constant) return {};
  Value* bias = in.has(fused::kBias) ? pad(in[fused::kBias], 0) : in[fused::kBias];
  return {in[0].op(node.op(), {weight, bias}, node.attributes).slice(-1, 0, columns)};
}

// A scale for each channel joins its neighbours in a generated kernel.
Values spell_out_scaling(Builder& builder, const Node& node) {
  const operators::Terms in(builder, node);
  if (!node.is("doppio.Conv") || !in[fused::kWeight]->constant) return {};
  const int64_t channels = node.attributes.integer("group", 1);
  const Tensor& weight = in[fused::kWeight]->constant;
  const auto is_all = [&](const char* name, int64_t wanted) {
    return !node.attributes.has(name) || std::ranges::all_of(node.attributes.integers(name),
                                                             [&](int64_t value) { return value == wanted; });
  };
  if (weight.size() != channels || !in[0]->dim(-1).is(channels) || !is_all("strides", 1) ||
      !is_all("pads", 0))
    return {};
  return {with_epilogue(in[0].widened() * in[fused::kWeight].reshape({channels}).widened(), node)
              .cast_like(in[0])};
}

}  // namespace

void arrange_for_gpu(Graph& graph, const Folding& folding) {
  merge_projections(graph, folding);
  repeat_multiplied_channels(graph, folding);
  // Each of these takes what the one before it has made.
  for (const Rule& rule : {Rule(read_heads_in_place), Rule(pad_heads), Rule(pad_columns)})
    rewrite(graph, folding, std::span(&rule, 1));
  const Rule rules[] = {pad_image_channels, lay_out_changing_weights, spell_out_scaling, summarize_mask};
  rewrite(graph, folding, rules);
  // Layers that share a mask share its summary.
  simplify(graph, folding);
}

}  // namespace doppio::cuda
