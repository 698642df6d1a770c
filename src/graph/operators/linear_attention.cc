// LinearAttention, which keeps a state of one size in place of the keys and values.
//
// doppio.LinearRecurrence(query, key, value, state, decay, beta) -> (output, state, states?)
//   LinearAttention's loop over tokens, in float32. The state is [batch,heads,key depth,value depth]; the
//   query [batch,tokens,heads,group,key depth]; the key [batch,tokens,heads,key depth]; the value
//   [batch,tokens,heads,value depth]; beta [batch,tokens,heads,1], and "delta" says if it is used. The decay
//   is a factor, with the key's shape or beta's.
#include <cmath>

#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

struct LinearHeads {
  int64_t key;
  int64_t state;
  int64_t query;
  int64_t output;
};

LinearHeads linear_heads(const Attributes& attributes) {
  const int64_t query = positive_attribute(attributes, "q_num_heads");
  const int64_t key = positive_attribute(attributes, "kv_num_heads");
  const int64_t value = attributes.integer("v_num_heads", 0);
  if (query % key != 0 || value < 0 || (value > 0 && (query != key || value % key != 0))) {
    reject("the numbers of heads do not suit each other");
  }
  return {key, value > 0 ? value : key, query, value > 0 ? value : query};
}

void type_linear_attention(Inference& node) {
  for (const size_t state : {1, 2}) node.set_dtype(node.dtype(node.has(3) ? 3 : 0), state);
}

void infer_linear_attention(Inference& node) {
  const LinearHeads heads = linear_heads(node.attributes());
  const Dims& query = node.shape(0, 3);
  const Dim key_depth = query[2] / heads.query;
  const Dim value_depth = node.shape(2, 3)[2] / heads.state;
  if (key_depth.is(0) || value_depth.is(0)) reject("a head cannot be empty");
  node.set_shape({query[0], query[1], value_depth * heads.output});
  node.set_shape({query[0], heads.state, key_depth, value_depth}, 1);
  node.set_shape({query[0], query[1], heads.state, key_depth, value_depth}, 2);
}

Values expand_linear_attention(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const LinearHeads heads = linear_heads(node.attributes);
  const int64_t batch = in[0].size(0);
  const int64_t tokens = in[0].size(1);
  const int64_t key_depth = in[0].size(2) / heads.query;
  const int64_t value_depth = in[2].size(2) / heads.state;
  const auto by_head = [&](size_t index, int64_t count) {
    const Term split =
        in[index].cast(DType::kFloat32).reshape({batch, tokens, count, in[index].size(2) / count});
    return count == heads.state
               ? split
               : split.gather(split.positions(heads.state) / split.integer(heads.state / count), 2);
  };
  const std::string rule = node.attributes.string("update_rule", "gated_delta");
  node.attributes.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool is_delta = rule.ends_with("delta");

  const Term key = by_head(1, heads.key);
  const Term one = key.scalar(1);
  const Term query =
      by_head(0, heads.key).reshape({batch, tokens, heads.state, heads.output / heads.state, key_depth});
  const Shape lanes = {batch, tokens, heads.state, 1};
  const Term decay = (rule.starts_with("gated") ? by_head(4, heads.state).op("Exp") : one).expand(lanes);
  const Term beta = (is_delta ? in[5].cast(DType::kFloat32).unsqueeze({3}) : one).expand(lanes);
  const Term state = in.has(3) ? in[3].cast(DType::kFloat32)
                               : key.scalar(0).expand({batch, heads.state, key_depth, value_depth});
  Values outputs =
      builder.op("doppio.LinearRecurrence", {query, key, by_head(2, heads.state), state, decay, beta},
                 {{"delta", is_delta ? 1 : 0}}, node.outputs.size());

  const double scale = node.attributes.real("scale", 0);
  outputs[0] = (key.with(outputs[0]) * (scale != 0 ? scale : 1 / std::sqrt(key_depth)))
                   .reshape(shape_of(node.outputs[0]));
  for (size_t index = 0; index < outputs.size(); ++index)
    outputs[index] = builder.cast(outputs[index], node.outputs[index]->dtype);
  return outputs;
}

void infer_linear_recurrence(Inference& node) {
  const Dims& query = node.shape(0, 5);
  const Dims lanes = part(query, 0, 3);
  const Dim value_depth = node.shape(2, 4)[3];
  const Dims state = {query[0], query[2], query[4], value_depth};
  const Dim decays = node.shape(4, 4)[3].is(1) ? Dim(1) : query[4];
  const Dims wanted[] = {query, join(lanes, {query[4]}), join(lanes, {value_depth}),
                         state, join(lanes, {decays}),   join(lanes, {1})};
  for (size_t index = 1; index < std::size(wanted); ++index) expect_shape(node, index, wanted[index]);
  node.set_shape(join(lanes, {query[3], value_depth}));
  node.set_shape(state, 1);
  node.set_shape(join(lanes, part(state, 2)), 2);
}

constexpr Schema kLinearAttentionSchemas[] = {
    {.name = "LinearAttention",
     .inputs = {3, 6},
     .outputs = {1, 3},
     .types = type_linear_attention,
     .shapes = infer_linear_attention,
     .expand = expand_linear_attention},
    {.name = "doppio.LinearRecurrence", .inputs = {6}, .outputs = {1, 3}, .shapes = infer_linear_recurrence},
};

}  // namespace

Family linear_attention() { return kLinearAttentionSchemas; }

}  // namespace doppio::operators
