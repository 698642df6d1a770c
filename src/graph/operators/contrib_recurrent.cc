// The recurrent layers that ONNX Runtime's model builder writes, in terms of ONNX's own.
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

Values expand_contrib_causal_conv(Builder& builder, const Node& node) {
  refuse_flags(node, {"input_channel_offset", "input_channels", "state_length", "state_update_capacity",
                      "state_window"});
  if (node.attributes.integer("ndim", 1) != 1)
    fail(Fault::kUnsupported, "only one spatial dimension is supported");
  const bool is_last = node.attributes.flag("channels_last");
  if (const int64_t own = node.attributes.integer("state_channels_last", -1);
      own >= 0 && (own > 0) != is_last)
    fail(Fault::kUnsupported, "attribute \"state_channels_last\" is not supported");
  if (!is_last) return expand_to_default_domain(builder, node);

  // The channels may be several axes.
  const Terms in(builder, node);
  const auto to_first = [&](const Term& x) {
    return x.op("Reshape", {x.integers({0, 0}).concat(in[1].dimension(0), 0)}).transpose({0, 2, 1});
  };
  Values outputs =
      builder.op("CausalConvWithState", {to_first(in[0]), in[1], in[2], in.has(3) ? to_first(in[3]) : in[3]},
                 node.attributes, node.outputs.size());
  const Term shape = in[0].integers({0, 0}).concat(in[0].op("Shape", {}, {{"start", 2}}), 0);
  for (Value*& output : outputs) output = shape.with(output).transpose({0, 2, 1}).op("Reshape", {shape});
  return outputs;
}

// [batch,tokens,heads x depth] with each head repeated, if it has fewer than `wanted`.
Term with_heads(const Term& packed, int64_t depth, int64_t wanted) {
  const int64_t heads = (packed->dim(2) / depth).value();
  if (heads >= wanted) return packed;
  if (heads < 1 || wanted % heads != 0) reject("the numbers of heads do not suit each other");
  return packed.reshape_keeping({0, 0, heads, depth})
      .gather(packed.positions(wanted) / packed.integer(wanted / heads), 2)
      .reshape_keeping({0, 0, wanted * depth});
}

void type_contrib_linear_attention(Inference& node) { node.set_dtype(node.dtype(node.has(3) ? 3 : 0), 1); }

void infer_contrib_linear_attention(Inference& node) {
  const int64_t query_heads = positive_attribute(node.attributes(), "q_num_heads");
  const int64_t heads = positive_attribute(node.attributes(), "kv_num_heads");
  const Dims& query = node.shape(0, 3);
  const Dim key_depth = query[2] / query_heads;
  const Dim value_depth = node.shape(2, 3)[2] / heads;
  if (key_depth.is(0)) reject("a head cannot be empty");
  node.set_shape({query[0], query[1], value_depth * std::max(query_heads, heads)});
  node.set_shape({query[0], heads, key_depth, value_depth}, 1);
}

// Here the queries and the keys may have fewer heads than the state.
Values expand_contrib_linear_attention(Builder& builder, const Node& node) {
  refuse_flags(node, {"state_window"});
  const Terms in(builder, node);
  const int64_t query_heads = positive_attribute(node.attributes, "q_num_heads");
  const int64_t heads = positive_attribute(node.attributes, "kv_num_heads");
  const int64_t depth = (in[0]->dim(2) / query_heads).value();
  Attributes attributes = node.attributes;
  attributes.set({"q_num_heads", std::max(query_heads, heads)});
  return builder.op(
      "LinearAttention",
      {with_heads(in[0], depth, heads), with_heads(in[1], depth, heads), in[2], in[3], in[4], in[5]},
      attributes, node.outputs.size());
}

// (a, its bias, its scale, b?) -> (decay, beta).
Values expand_attention_gate(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term decay = (in[0].cast_like(in[1]) + in[1]).op("Softplus") * in[2];
  return outputs_for(node, {decay.cast_like(in[0]), in.has(3) ? in[3].op("Sigmoid") : in[3]});
}

enum DeltaInput { kQueries, kKeys, kValues, kOffsets, kDecay, kBeta, kState, kLogRate, kStepBias, kCaptures };

// The state is [batch,heads,value depth,key depth]. Tokens have one leading axis, or two.
void infer_delta_net(Inference& node) {
  const Dims& query = shape_at_least(node, kQueries, 2);
  const Dims& state = node.shape(kState, 4);
  const size_t leading = query.size() - (node.has(kKeys) ? 2 : 1);
  node.set_shape(join(part(query, 0, leading), {state[1], state[2]}));
  node.set_shape(state, 1);
}

void type_delta_net(Inference& node) { node.set_dtype(DType::kFloat32, 1); }

Term delta_net_decay(const Terms& in, const Attributes& attributes, const Term& given) {
  enum { kNone, kSoftplus, kQwen };
  const int kind = attributes.choice("gate_activation", {"none", "softplus", "qwen", "sigmoid", "kda"});
  if (kind == kNone) return given;
  const Term rate = in[kLogRate].op("Exp").reshape({-1, 1});
  const Term shifted = given + in[kStepBias].reshape({given.size(2), -1});
  if (kind <= kQwen) return rate.op("Neg") * shifted.op("Softplus");
  return (rate * shifted).op("Sigmoid") * attributes.real("gate_lower_bound", -5);
}

Values expand_delta_net(Builder& builder, const Node& node) {
  constexpr double kLeastSquares = 1e-12;
  const Terms in(builder, node);
  const Attributes& attributes = node.attributes;
  refuse_inputs_from(node, kCaptures);
  if (in.has(kOffsets)) fail(Fault::kUnsupported, "sequences of different lengths are not supported");
  const Shape state = in[kState].shape();
  const Shape result = shape_of(node.outputs[0]);
  const int64_t tokens = (Dim(element_count(result, 0, std::ssize(result) - 2)) / state[0]).value();
  const auto flat = [&](const Term& x) { return x.cast(DType::kFloat32).reshape({state[0], tokens, -1}); };

  Values parts = {flat(in[kQueries])};
  if (in.has(kKeys)) {
    parts.insert(parts.end(), {flat(in[kKeys]), flat(in[kValues])});
  } else {
    const int64_t values = state[1] * state[2];
    const int64_t keys = (shape_of(parts[0])[2] - values) / 2;
    parts = builder.op("Split", {parts[0], builder.integers({keys, keys, values})}, {{"axis", 2}}, 3);
  }
  const auto prepared = [&](Value* part) {
    const Term x = in[kState].with(part);
    if (!attributes.flag("qk_l2_norm")) return with_heads(x, state[3], state[1]);
    const Term heads = x.reshape({state[0], tokens, -1, state[3]});
    const Term length = ((heads * heads).reduce("ReduceSum", {3}) + kLeastSquares).op("Sqrt");
    return with_heads(flat(heads / length), state[3], state[1]);
  };
  Term decay = in[kDecay];
  if (decay != nullptr)
    decay = flat(delta_net_decay(in, attributes, flat(decay).reshape({state[0], tokens, state[1], -1})));
  Term beta = in.has(kBeta) ? flat(in[kBeta]) : in[kBeta];
  if (attributes.choice("beta_activation", {"none", "sigmoid"}) == 1 && beta != nullptr)
    beta = beta.op("Sigmoid");

  const Values outputs = builder.op(
      "LinearAttention",
      {prepared(parts[0]), prepared(parts[1]), parts[2], in[kState].transpose_matrices(), decay, beta},
      {{"q_num_heads", state[1]},
       {"kv_num_heads", state[1]},
       {"scale", attributes.real("scale", 0)},
       {"update_rule", attributes.string("update_rule", "gated_delta")}},
      2);
  return outputs_for(node, {decay.with(outputs[0]).reshape(result).cast_like(in[kQueries]),
                            decay.with(outputs[1]).transpose_matrices()});
}

constexpr Schema kContribRecurrentSchemas[] = {
    {.name = "com.microsoft.CausalConvWithState",
     .inputs = {2, 4},
     .outputs = {1, 2},
     .expand = expand_contrib_causal_conv},
    {.name = "com.microsoft.GatedDeltaNet",
     .inputs = {1, 11},
     .outputs = {1, 2},
     .types = type_delta_net,
     .shapes = infer_delta_net,
     .expand = expand_delta_net},
    {.name = "com.microsoft.LinearAttention",
     .inputs = {3, 6},
     .outputs = {1, 2},
     .types = type_contrib_linear_attention,
     .shapes = infer_contrib_linear_attention,
     .expand = expand_contrib_linear_attention},
    {.name = "com.microsoft.LinearAttentionGate",
     .inputs = {3, 4},
     .outputs = {1, 2},
     .expand = expand_attention_gate},
};

}  // namespace

Family contrib_recurrent() { return kContribRecurrentSchemas; }

}  // namespace doppio::operators
