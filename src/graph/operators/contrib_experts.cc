// ONNX Runtime's mixtures of experts. They come apart at load, into the routing and a grouped product for
// each of an expert's two or three matrices.
#include <cmath>

#include "core/function_ref.h"
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

enum Matrix : size_t { kFirst, kDown, kThird };

// Multiplies rows [M,K] by one of the matrices of the experts [M,S], giving [M,S,N].
using ExpertProduct = FunctionRef<Term(Matrix, const Term& rows, const Term& experts)>;

Term swiglu(Term gate, Term linear, const Attributes& attributes) {
  const float limit = attributes.real("swiglu_limit", INFINITY);
  if (std::isfinite(limit)) {
    gate = gate.op("Clip", {nullptr, gate.scalar(limit)});
    linear = linear.op("Clip", {linear.scalar(-limit), linear.scalar(limit)});
  }
  return gate.op("Swish", {}, {{"alpha", attributes.real("activation_alpha", 1)}}) *
         (linear + attributes.real("activation_beta", 0));
}

// `third` is omitted unless the experts have that matrix.
Term activate_experts(const Term& first, const Term& third, const Attributes& attributes) {
  enum { kRelu, kGelu, kSilu, kIdentity, kSwiglu };
  enum { kApart, kInterleaved, kInHalves };
  const int kind = attributes.choice("activation_type", {"relu", "gelu", "silu", "identity", "swiglu"});
  if (kind != kSwiglu) {
    const Term activated = kind == kIdentity ? first
                           : kind == kGelu   ? first.op("Gelu", {}, {{"approximate", "tanh"}})
                                             : first.op(kind == kRelu ? "Relu" : "Swish");
    return third != nullptr ? activated * third : activated;
  }
  const int64_t fusion = attributes.integer("swiglu_fusion", kApart);
  if (fusion < kApart || fusion > kInHalves) reject("swiglu_fusion must be 0, 1 or 2");
  if (third != nullptr) return swiglu(first, third, attributes);
  const int64_t width = first->dim(-1).value();
  if (fusion == kInHalves)
    return swiglu(first.slice(-1, 0, width / 2), first.slice(-1, width / 2, width), attributes);
  return swiglu(first.slice(-1, 0, width, 2), first.slice(-1, 1, width, 2), attributes);
}

struct Mixing {
  bool has_third;
  bool normalizes;
  Value* weights = nullptr;  // For each token and expert, in place of the softmax of the logits.
};

Values mix_experts(Builder& builder, const Node& node, const Mixing& mixing, ExpertProduct multiply) {
  refuse_flags(node, {"use_sparse_mixer", "swiglu_limit_after_activation"});
  const Terms in(builder, node);
  const Term x = in[0].op("Flatten", {}, {{"axis", -1}}).widened();
  const Term logits = in[1].op("Flatten", {}, {{"axis", -1}}).cast_like(x);
  const int64_t used = positive_attribute(node.attributes, "k", 1);
  const Term experts = x.with(builder.op("TopK", {logits, x.integers({used})}, {}, 2)[1]);
  const Term scores = mixing.weights != nullptr ? x.with(mixing.weights).cast_like(x) : logits.op("Softmax");
  Term weights = scores.op("GatherElements", {experts}, {{"axis", 1}});
  if (mixing.normalizes) weights = weights / weights.reduce("ReduceSum", {1});

  const Term hidden =
      activate_experts(multiply(kFirst, x, experts),
                       mixing.has_third ? multiply(kThird, x, experts) : x.with(nullptr), node.attributes);
  const Term results = multiply(kDown, hidden.op("Flatten", {}, {{"axis", 2}}), experts.reshape({-1, 1}));
  const Term weighted = results.reshape({-1, used, results->dim(-1).value()}) * weights.unsqueeze({2});
  return {weighted.reduce("ReduceSum", {1}).op("Reshape", {in[0].op("Shape")}).cast_like(in[0])};
}

// (x, logits, then weights and a bias for each matrix).
Values expand_mixture(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const auto multiply = [&](Matrix matrix, const Term& rows, const Term& experts) {
    const size_t weights = 2 + 2 * matrix;
    Value* bias = in.has(weights + 1) ? in[weights + 1].cast_like(rows) : in[weights + 1];
    return rows.op("GroupedMatMul", {in[weights].cast_like(rows), experts, bias}, {{"transB", 1}});
  };
  return mix_experts(builder, node, {in.has(6), node.attributes.flag("normalize_routing_weights")}, multiply);
}

// With one scale for each column, an expert's zero points are packed along its columns.
Term unpack_column_zeros(const Term& packed, int64_t bits, int64_t count, int64_t columns) {
  const int64_t row_bytes = ceil_div(columns * bits, 8);
  if (!packed->constant || packed->constant.size() != count * row_bytes)
    reject("the zero points must be constant, and {} bytes for each expert", row_bytes);
  std::vector<float> zeros;
  for (int64_t expert = 0; expert < count; ++expert) {
    const uint8_t* row = packed->constant.data<uint8_t>() + expert * row_bytes;
    for (int64_t bit = 0; bit < columns * bits; bit += bits)
      zeros.push_back(static_cast<float>(row[bit / 8] >> bit % 8 & ((1 << bits) - 1)));
  }
  return packed.constant(Tensor::from(zeros));
}

// (x, logits, then codes, scales and a bias for each matrix, then each one's zero points, then weights).
Values expand_quantized_mixture(Builder& builder, const Node& node) {
  constexpr size_t kZeroPoints = 11;
  constexpr size_t kRouterWeights = 14;
  const Terms in(builder, node);
  const Attributes& attributes = node.attributes;
  refuse_inputs_from(node, kRouterWeights + 1);
  refuse_flags(node, {"weights_prepacked"});
  if (attributes.string("quant_type", "int") != "int")
    fail(Fault::kUnsupported, "only integer weights are supported");

  const auto multiply = [&](Matrix matrix, const Term& rows, const Term& experts) {
    const Term codes = in[2 + 3 * matrix];
    const Term scales = in[3 + 3 * matrix];
    const int64_t bits = attributes.integer(text("fc{}_expert_weight_bits", matrix + 1),
                                            attributes.integer("expert_weight_bits", 4));
    if (bits != 2 && bits != 4 && bits != 8)
      fail(Fault::kUnsupported, "the weights must have 2, 4 or 8 bits");
    if (codes->rank() != 3) reject("the weights must have 3 dimensions");
    const Dim depth = Dim(codes.size(2)) * (8 / bits);
    Term zeros = in[kZeroPoints + matrix];
    if (zeros != nullptr && zeros->rank() == 2)
      zeros = unpack_column_zeros(zeros, bits, codes.size(0), codes.size(1));
    const Term bias = in[4 + 3 * matrix];
    return rows.op("doppio.GroupedNBits",
                   {codes, scales, zeros, experts, bias != nullptr ? bias.cast_like(rows) : bias},
                   {{"count", codes.size(0)},
                    {"N", codes.size(1)},
                    {"K", depth.value()},
                    {"bits", bits},
                    {"block_size", (scales->rank() == 3 ? depth / scales.size(2) : depth).value()},
                    {"accuracy_level", attributes.integer("accuracy_level", 0)}});
  };
  // Without weights of the router's, ONNX Runtime's CPU kernel takes the softmax of the chosen logits alone.
  const bool normalizes = !in.has(kRouterWeights) || attributes.flag("normalize_routing_weights");
  return mix_experts(builder, node, {in.has(8), normalizes, in[kRouterWeights]}, multiply);
}

constexpr Schema kContribExpertSchemas[] = {
    {.name = "com.microsoft.MoE", .inputs = {3, 8}, .expand = expand_mixture},
    {.name = "com.microsoft.QMoE", .inputs = {4, 21}, .expand = expand_quantized_mixture},
};

}  // namespace

Family contrib_experts() { return kContribExpertSchemas; }

}  // namespace doppio::operators
