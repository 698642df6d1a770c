// The passes. They run once for a model, and reach into its subgraphs.
#pragma once

#include <algorithm>
#include <span>

#include "graph/builder.h"

namespace doppio {

// Looks at one node and the producers of its inputs. Returns a replacement for each of its outputs (null
// for one that is unread), or nothing to leave it alone.
using Rule = std::function<Values(Builder&, const Node&)>;

// Visits the nodes in order and applies the first rule that has a replacement. It is linear in the graph's
// size. Rules see the nodes that earlier replacements added only as producers.
void rewrite(Graph& graph, const Folding& folding, std::span<const Rule> rules);

// For the passes before the layout. The fusions absorb most of the weights' transposes without a copy.
inline Folding without_weights(const Folding& folding) { return {folding.evaluate, size_t{64} << 10, false}; }

// For the passes up to raise_precision().
inline Folding without_halves(Folding folding) {
  folding.folds_halves = false;
  return folding;
}

inline bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::find(ops.begin(), ops.end(), node.op()) != ops.end();
}

// Infers every value's facts, expands what is expanded at load, and folds what `folding` allows. A graph
// must pass through this before it is planned.
void infer_graph(Graph& graph, const Folding& folding);

// Removes operators that do nothing, and computes a repeated expression once.
void simplify(Graph& graph, const Folding& folding);

// Recognises what exporters spell out (layer norm, GELU, attention), and turns products with constant
// matrices into doppio.Linear.
void fuse_operators(Graph& graph, const Folding& folding);

// Moves convolution and pooling to channels-last data, and pushes the transposes through their neighbours
// until they cancel.
void use_channels_last(Graph& graph, const Folding& folding);

// The three above, in the order that suits them: what running and training share.
void arrange(Graph& graph, const Folding& folding);

// Absorbs biases, scales, residuals and activations into doppio.Linear and doppio.Conv.
void fuse_epilogues(Graph& graph, const Folding& folding);

// For a language model's step: absorbs norms, biases, activations, gates and residuals into
// doppio.BlockLinear, and the heads' norms and rotations into doppio.PagedAttention.
void fuse_blocks(Graph& graph, const Folding& folding);

// For the CPU, which generates no kernels. The first makes a doppio.PointwiseConv of a 1x1 convolution and
// the Concat, batch norm or gate before it. In the second, any other batch norm becomes a 1x1 depthwise
// convolution, and a group norm absorbs what follows it.
void fuse_prologues(Graph& graph, const Folding& folding);
void fuse_scales_and_shifts(Graph& graph, const Folding& folding);

// Makes a depthwise convolution with a few outputs for each channel a plain one, of the channels repeated.
void repeat_multiplied_channels(Graph& graph, const Folding& folding);

// For a GPU, where a launch costs more than a small product: makes one doppio.Linear, and a Split, of those
// that share an input.
void merge_projections(Graph& graph, const Folding& folding);

// For a back end with integer kernels: absorbs the conversions of bytes into products, sums and max pools.
void fuse_quantized(Graph& graph, const Folding& folding);

// Converts, once, the quantised weights that no integer kernel took.
void dequantize_weights(Graph& graph, const Folding& folding);

// Computes float32 products, and what safely follows them, in float16 or bfloat16. Masks, epsilons and
// operators that widen the range stay float32, as do the graph's inputs and outputs.
void lower_precision(Graph& graph, const Folding& folding, DType narrow);

enum class Raising {
  kAroundProducts,  // Only float16's element-wise arithmetic and sums, for a device with faster narrow
                    // products.
  kOperators,       // All arithmetic. The model's own casts still round.
  kCastsToo,
};

// Computes in float32 what the graph computes in float16 or bfloat16, so that nothing overflows or is rounded
// between operators. Elements that are only moved stay narrow, as an embedding table does.
void raise_precision(Graph& graph, const Folding& folding, Raising extent);

}  // namespace doppio
