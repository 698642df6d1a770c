// ONNX's attention operators.
//
// doppio.PadMask(bias, length) extends the last axis with -infinity.
// doppio.LinearRecurrence(query, key, value, state, decay, beta) -> (output, state, states?)
//   LinearAttention's loop over tokens, in float32. The state is [batch,heads,key depth,value depth]; the
//   query [batch,tokens,heads,group,key depth]; key and decay (a factor) [batch,tokens,heads,key depth];
//   the value [batch,tokens,heads,value depth]; beta [batch,tokens,heads,1], and "delta" says if it is used.
#include "graph/operators/attention.h"

#include <cmath>

#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/permutation.h"

namespace doppio::operators {
namespace {

constexpr double kHidden = -HUGE_VAL;

Term repeat_heads(const Term& shared, const Term& query) {
  if (shared->dim(1) == query->dim(1) || shared->dim(1).is(1)) return shared;
  const Term heads = query.dimension(1).reshape({});
  const Term group = heads / shared.dimension(1);
  return shared.gather(query.integer(0).op("Range", {heads, query.integer(1)}) / group, 1);
}

// Reads the input of a Transpose in place.
Value* untransposed(const Term& input, const char* name, Attributes& attributes) {
  const Node* producer = input->producer;
  const bool is_transposed = producer != nullptr && producer->is("Transpose") && input->rank() == 4;
  attributes.set({name, is_transposed ? permutation_of(producer->attributes, 4) : identity_permutation(4)});
  return is_transposed ? producer->input(0) : input;
}

Attended attend_in_steps(const Term& query, const Term& key, const Term& value, float scale,
                         const AttentionOptions& options) {
  const Term products = (query.widened() * scale).op("MatMul", {key.widened().transpose({0, 1, 3, 2})});
  const Term capped =
      options.softcap > 0 ? (products / options.softcap).op("Tanh") * options.softcap : products;
  const Term biased = options.bias != nullptr ? capped + query.with(options.bias).widened() : capped;
  const Term raw = biased.op("Softmax");
  const Term weights = raw.op("IsNaN").where(raw.scalar(0), raw);
  const Term result = weights.op("MatMul", {value.widened()}).cast_like(query);
  const Term stages[] = {products, capped, biased, weights};
  return {options.merges_heads ? result.transpose({0, 2, 1, 3}).reshape_keeping({0, 0, -1}) : result,
          options.exposed_stage < 0 ? query.with(nullptr) : stages[options.exposed_stage].cast_like(query)};
}

// A mask may be shorter than the keys, and then hides the rest.
Value* bias_from_mask(const Term& mask, const Term& key) {
  Term bias =
      mask->dtype == DType::kBool ? mask.where(key.scalar(0), key.scalar(kHidden)) : mask.cast_like(key);
  if (bias->dim(-1) == key->dim(2)) return bias;
  return bias.op("doppio.PadMask", {key.dimension(2)});
}

void infer_pad_mask(Inference& node) {
  Dims shape = shape_at_least(node, 0, 1);
  shape.back() = single_integer(node, 1);
  node.set_shape(shape);
}

Values expand_pad_mask(Builder& builder, const Node& node) {
  const Term mask(builder, node.input(0));
  const int64_t missing = shape_of(node.outputs[0]).back() - mask.size(-1);
  if (missing < 0) reject("the mask is longer than the keys");
  if (missing == 0) return {mask};
  return {mask.op("Pad", {mask.integers({0, missing}), mask.scalar(kHidden), mask.integers({-1})})};
}

Values expand_attention(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Attributes& attributes = node.attributes;
  const bool is_packed = in[0]->shape ? in[0]->rank() == 3 : attributes.has("q_num_heads");
  const auto heads_of = [&](size_t index, const char* name) {
    return is_packed ? split_heads(in[index], positive_attribute(attributes, name)) : in[index];
  };
  const Term query = heads_of(0, "q_num_heads");
  const Term key = in.has(4) ? in[4].concat(heads_of(1, "kv_num_heads"), 2) : heads_of(1, "kv_num_heads");
  const Term value = in.has(4) ? in[5].concat(heads_of(2, "kv_num_heads"), 2) : heads_of(2, "kv_num_heads");

  Visibility visibility{
      .key_counts = in[6],
      .left_reach = attributes.integer("left_window_size", -1),
      .right_reach = attributes.flag("is_causal") ? 0 : attributes.integer("right_window_size", -1)};
  if (in.has(4)) visibility.offset = in[4].dimension(2);
  if (in.has(6)) visibility.offset = in[6] - query.dimension(2);
  Value* bias = in.has(3) ? bias_from_mask(in[3], key) : nullptr;

  const int64_t stage = attributes.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) reject("qk_matmul_output_mode must be from 0 to 3");
  const bool exposes = node.outputs.size() > 3 && node.outputs[3]->reader_count > 0;
  const Attended attended =
      attend(query, key, value.cast_like(query),
             {.bias = hide_keys(query, bias, visible_keys(query, key, visibility), kHidden),
              .scale = attributes.real("scale", 0),
              .softcap = attributes.real("softcap", 0),
              .merges_heads = is_packed,
              .exposed_stage = exposes ? static_cast<int>(stage) : -1});
  return outputs_for(node, {attended.result, key, value, attended.exposed});
}

void infer_rotary(Inference& node) {
  if (node.rank(0) != 3 && node.rank(0) != 4) reject("the input must have 3 or 4 dimensions");
  same_shape(node);
}

Values expand_rotary(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Shape shape = in[0].shape();
  const bool is_packed = shape.size() == 3;
  Term x = in[0].widened();
  if (is_packed) x = x.reshape({shape[0], shape[1], positive_attribute(node.attributes, "num_heads"), -1});
  const int64_t depth = x.size(3);
  const int64_t given = node.attributes.integer("rotary_embedding_dim", 0);
  const int64_t half = (given == 0 ? depth : given) / 2;
  if (half < 1 || 2 * half > depth) reject("{} of a head's {} elements cannot be rotated", given, depth);

  const auto table = [&](size_t index) {
    const Term rows = in.has(3) ? in[index].gather(in[3], 0) : in[index];
    if (rows->rank() != 3) reject("the caches do not suit the positions");
    return rows.slice(-1, 0, half).cast_like(x).unsqueeze({is_packed ? 2 : 1});
  };
  const Term cosine = table(1);
  const Term sine = table(2);
  const bool is_interleaved = node.attributes.flag("interleaved");
  const Term first = is_interleaved ? x.slice(3, 0, 2 * half, 2) : x.slice(3, 0, half);
  const Term second = is_interleaved ? x.slice(3, 1, 2 * half, 2) : x.slice(3, half, 2 * half);
  const Term real = first * cosine - second * sine;
  const Term imaginary = first * sine + second * cosine;
  Term result = is_interleaved
                    ? real.unsqueeze({4}).concat(imaginary.unsqueeze({4}), 4).reshape_keeping({0, 0, 0, -1})
                    : real.concat(imaginary, 3);
  if (2 * half < depth) result = result.concat(x.slice(3, 2 * half, depth), 3);
  return {result.reshape(shape).cast_like(in[0])};
}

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
  const Term decay =
      (rule.starts_with("gated") ? by_head(4, heads.state).op("Exp") : one).expand(key.shape());
  const Term beta =
      (is_delta ? in[5].cast(DType::kFloat32).unsqueeze({3}) : one).expand({batch, tokens, heads.state, 1});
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
  const Dims wanted[] = {query, join(lanes, {query[4]}), join(lanes, {value_depth}),
                         state, join(lanes, {query[4]}), join(lanes, {1})};
  for (size_t index = 1; index < std::size(wanted); ++index) expect_shape(node, index, wanted[index]);
  node.set_shape(join(lanes, {query[3], value_depth}));
  node.set_shape(state, 1);
  node.set_shape(join(lanes, part(state, 2)), 2);
}

constexpr Schema kAttentionSchemas[] = {
    {.name = "Attention", .inputs = {3, 7}, .outputs = {1, 4}, .expand = expand_attention},
    {.name = "LinearAttention",
     .inputs = {3, 6},
     .outputs = {1, 3},
     .types = type_linear_attention,
     .shapes = infer_linear_attention,
     .expand = expand_linear_attention},
    {.name = "RotaryEmbedding", .inputs = {3, 4}, .shapes = infer_rotary, .expand = expand_rotary},
    {.name = "doppio.LinearRecurrence", .inputs = {6}, .outputs = {1, 3}, .shapes = infer_linear_recurrence},
    {.name = "doppio.PadMask",
     .inputs = {2},
     .shape_inputs = inputs_at(1),
     .shapes = infer_pad_mask,
     .expand = expand_pad_mask},
};

}  // namespace

Term split_heads(const Term& packed, int64_t heads) {
  const Dim depth = packed->dim(2) / heads;
  return packed.reshape_keeping({0, 0, heads, depth.is_known() ? depth.value() : -1}).transpose({0, 2, 1, 3});
}

Value* visible_keys(const Term& query, const Term& key, const Visibility& visibility) {
  const bool is_windowed = visibility.left_reach >= 0 || visibility.right_reach >= 0;
  if (!is_windowed && visibility.key_counts == nullptr) return nullptr;
  const auto indices = [](const Term& x) {
    return x.integer(0).op("Range", {x.dimension(2).reshape({}), x.integer(1)});
  };
  const auto per_batch = [&](Value* values) { return query.with(values).reshape({-1, 1, 1, 1}); };
  const Term keys = indices(key);
  Value* is_visible = nullptr;
  const auto require = [&](const Term& condition) {
    is_visible = is_visible != nullptr ? condition.op("And", {is_visible}) : condition;
  };

  if (visibility.key_counts != nullptr) require(keys.op("Less", {per_batch(visibility.key_counts)}));
  if (!is_windowed) return is_visible;
  Term positions = indices(query).unsqueeze({0, 1, 3});
  if (visibility.offset != nullptr) positions = positions + per_batch(visibility.offset);
  if (visibility.left_reach >= 0)
    require(keys.op("GreaterOrEqual", {positions - keys.integer(visibility.left_reach)}));
  if (visibility.right_reach >= 0)
    require((keys - keys.integer(visibility.right_reach)).op("LessOrEqual", {positions}));
  return is_visible;
}

Value* hide_keys(const Term& like, Value* bias, Value* is_visible, double hidden) {
  if (is_visible == nullptr) return bias;
  const Term penalty = like.with(is_visible).where(like.scalar(0), like.scalar(hidden));
  return bias != nullptr ? penalty + bias : penalty;
}

Attended attend(Term query, Term key, Term value, const AttentionOptions& options) {
  key = repeat_heads(key, query);
  value = repeat_heads(value, query);
  float scale = options.scale;
  if (scale == 0 && query->dim(3).is_known())
    scale = static_cast<float>(1 / std::sqrt(query->dim(3).value()));
  if (scale == 0) {
    query = query / query.dimension(3).cast_like(query).op("Sqrt");
    scale = 1;
  }
  if (options.softcap > 0 || options.exposed_stage >= 0)
    return attend_in_steps(query, key, value, scale, options);

  Attributes attributes = {
      {"scale", scale},
      {"zero_nan", options.bias != nullptr ? 1 : 0},
      {"output_perm", options.merges_heads ? Integers{0, 2, 1, 3} : identity_permutation(4)}};
  const Term queries = query.with(untransposed(query, "query_perm", attributes));
  Value* keys = untransposed(key, "key_perm", attributes);
  Value* values = untransposed(value, "value_perm", attributes);
  const Term result = queries.op("doppio.Attention", {keys, values, options.bias}, attributes);
  const Dim width = result->dim(2) * result->dim(3);
  return {
      options.merges_heads ? result.reshape_keeping({0, 0, width.is_known() ? width.value() : -1}) : result,
      nullptr};
}

Family attention() { return kAttentionSchemas; }

}  // namespace doppio::operators
