// The fused operators that ONNX Runtime's optimiser writes. They come apart at load, and our passes fuse
// the pieces their own way.
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

constexpr float kSkipEpsilon = 1e-12F;

Term plus_optional(const Term& x, Value* addend) { return addend != nullptr ? x + addend : x; }

Values expand_biased_gelu(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  return {plus_optional(in[0], in[1])
              .op("Gelu", {}, {{"approximate", node.is("com.microsoft.FastGelu") ? "tanh" : "none"}})};
}

Values expand_quick_gelu(Builder& builder, const Node& node) {
  return {builder.op("Swish", node.inputs, {{"alpha", node.attributes.real("alpha", 1.702F)}})};
}

Values expand_simplified_norm(Builder& builder, const Node& node) {
  return outputs_for(node, {builder.op("RMSNormalization", node.inputs, node.attributes)});
}

Values expand_skip_norm(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Attributes attributes = {{"epsilon", node.attributes.real("epsilon", kSkipEpsilon)}};
  const bool is_centred = node.is("com.microsoft.SkipLayerNormalization");
  const Term sum = plus_optional(in[0], in[is_centred ? 4 : 3]) + in[1];
  const Term result = is_centred ? sum.op("LayerNormalization", {in[2], in[3]}, attributes)
                                 : sum.op("RMSNormalization", {in[2]}, attributes);
  return outputs_for(node, {result, nullptr, nullptr, sum});
}

// The inputs of EmbedLayerNormalization. Its quantised form has the first eight too.
enum EmbedInput {
  kTokens,
  kSegments,
  kTokenTable,
  kPositionTable,
  kSegmentTable,
  kGain,
  kShift,
  kPadding,
  kPlaces
};

Values expand_embed_norm(Builder& builder, const Node& node) {
  constexpr size_t kToScale = 6;
  constexpr size_t kToZeroPoint = 11;
  const Terms in(builder, node);
  const bool is_quantized = node.is("com.microsoft.QEmbedLayerNormalization");
  const auto as_floats = [&](size_t table, const Term& rows) {
    return is_quantized ? rows.op("DequantizeLinear", {in[table + kToScale], in[table + kToZeroPoint]})
                        : rows;
  };
  const Term tokens = in[kTokens];
  const Term places = !is_quantized && in.has(kPlaces)
                          ? in[kPositionTable].gather(in[kPlaces], 0)
                          : in[kPositionTable].op("Slice", {tokens.integers({0}), tokens.dimension(1)});
  Term sum = as_floats(kTokenTable, in[kTokenTable].gather(tokens, 0)) + as_floats(kPositionTable, places);
  if (in.has(kSegments)) sum = sum + as_floats(kSegmentTable, in[kSegmentTable].gather(in[kSegments], 0));
  const Term mask = in.has(kPadding) ? in[kPadding] : tokens * 0.0;
  const Term lengths = mask.op("ReduceSum", {mask.integers({1})}, {{"keepdims", 0}});
  const Term result =
      sum.op("LayerNormalization", {as_floats(kGain, in[kGain]), as_floats(kShift, in[kShift])},
             {{"epsilon", node.attributes.real("epsilon", kSkipEpsilon)}});
  return outputs_for(node, {result, lengths, sum});
}

Values expand_scaled_silu(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  return {(in.has(1) ? in[0] * in[1].reshape({}).cast_like(in[0]) : in[0] * node.attributes.real("alpha", 1))
              .op("Swish")};
}

Values expand_gated_add(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  refuse_inputs_from(node, 3);
  return {in[0] + in[1] * in[2]};
}

// Each run of as many elements as the scale has is normalised alone.
Values expand_gated_norm(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term x = in[0].widened();
  const Term normalized =
      x.op("Reshape", {x.integers({-1}).concat(in[1].dimension(0), 0)})
          .op("RMSNormalization", {in[1].cast_like(x)}, {{"epsilon", node.attributes.real("epsilon", 1e-5F)}})
          .op("Reshape", {x.op("Shape")});
  const bool is_sigmoid = node.attributes.choice("activation", {"silu", "swish", "sigmoid"}) == 2;
  return {(normalized * in[2].widened().op(is_sigmoid ? "Sigmoid" : "Swish")).cast_like(in[0])};
}

Values expand_fused_matmul(Builder& builder, const Node& node) {
  const auto arranged = [&](size_t index, const char* batch_flag, const char* matrix_flag) {
    Term x(builder, node.input(index));
    if (node.attributes.flag(batch_flag)) {
      if (x->rank() < 3) fail(Fault::kUnsupported, "the input's rank must be known at load, and at least 3");
      Integers order = count_up(1, x->rank());
      order.insert(order.end() - 1, 0);
      x = x.transpose(order);
    }
    return node.attributes.flag(matrix_flag) ? x.transpose_matrices() : x;
  };
  return {arranged(0, "transBatchA", "transA").op("MatMul", {arranged(1, "transBatchB", "transB")}) *
          node.attributes.real("alpha", 1)};
}

Values activated(const Term& x, const Attributes& attributes, const Attribute::Floats& parameters) {
  if (!attributes.has("activation")) return {x};
  attributes.choice("activation", {"Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Clip", "HardSwish",
                                   "Elu", "Softplus", "Softsign"});
  const std::string& name = attributes.string("activation");
  if (name == "Clip" && parameters.size() == 2)
    return {x.op("Clip", {x.scalar(parameters[0]), x.scalar(parameters[1])})};
  Attributes constants;
  if (!parameters.empty()) constants.set({"alpha", parameters[0]});
  if (parameters.size() > 1) constants.set({"beta", parameters[1]});
  return {x.op(name, {}, constants)};
}

Attributes without_activation(Attributes attributes) {
  for (const char* name : {"activation", "activation_params", "activation_alpha", "activation_beta"})
    attributes.erase(name);
  return attributes;
}

Values expand_fused_conv(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term result =
      plus_optional(in[0].op("Conv", {in[1], in[2]}, without_activation(node.attributes)), in[3]);
  return activated(result, node.attributes, node.attributes.reals("activation_params"));
}

Values expand_fused_gemm(Builder& builder, const Node& node) {
  Attribute::Floats parameters;
  for (const char* name : {"activation_alpha", "activation_beta"}) {
    if (node.attributes.has(name)) parameters.push_back(node.attributes.real(name));
  }
  return activated({builder, builder.op("Gemm", node.inputs, without_activation(node.attributes))},
                   node.attributes, parameters);
}

constexpr Schema kContribFusedSchemas[] = {
    {.name = "SimplifiedLayerNormalization",
     .inputs = {2},
     .outputs = {1, 2},
     .expand = expand_simplified_norm},
    {.name = "com.microsoft.BiasGelu", .inputs = {2}, .expand = expand_biased_gelu},
    {.name = "com.microsoft.DequantizeLinear", .inputs = {2, 3}, .expand = expand_to_default_domain},
    {.name = "com.microsoft.EmbedLayerNormalization",
     .inputs = {1, 9},
     .outputs = {1, 3},
     .expand = expand_embed_norm},
    {.name = "com.microsoft.FastGelu", .inputs = {1, 2}, .expand = expand_biased_gelu},
    {.name = "com.microsoft.FusedConv", .inputs = {2, 4}, .expand = expand_fused_conv},
    {.name = "com.microsoft.FusedGemm", .inputs = {2, 3}, .expand = expand_fused_gemm},
    {.name = "com.microsoft.FusedMatMul", .inputs = {2}, .expand = expand_fused_matmul},
    {.name = "com.microsoft.GatedAdd", .inputs = {3, 4}, .expand = expand_gated_add},
    {.name = "com.microsoft.GatedRMSNorm", .inputs = {3}, .expand = expand_gated_norm},
    {.name = "com.microsoft.QEmbedLayerNormalization",
     .inputs = {1, 18},
     .outputs = {1, 2},
     .expand = expand_embed_norm},
    {.name = "com.microsoft.ScaledSiLU", .inputs = {1, 2}, .expand = expand_scaled_silu},
    {.name = "com.microsoft.TransposeMatMul", .inputs = {2}, .expand = expand_fused_matmul},
    {.name = "com.microsoft.Gelu", .expand = expand_to_default_domain},
    {.name = "com.microsoft.QuantizeLinear", .inputs = {2, 3}, .expand = expand_to_default_domain},
    {.name = "com.microsoft.QuickGelu", .expand = expand_quick_gelu},
    {.name = "com.microsoft.SkipLayerNormalization",
     .inputs = {3, 5},
     .outputs = {1, 4},
     .expand = expand_skip_norm},
    {.name = "com.microsoft.SkipSimplifiedLayerNormalization",
     .inputs = {3, 4},
     .outputs = {1, 4},
     .expand = expand_skip_norm},
};

}  // namespace

Family contrib_fused() { return kContribFusedSchemas; }

}  // namespace doppio::operators
