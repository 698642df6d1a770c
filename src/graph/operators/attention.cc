// ONNX's attention operators.
//
// doppio.PadMask(bias, length) extends the last axis with -infinity.
#include "graph/operators/attention.h"

#include <cmath>

#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/permutation.h"
#include "graph/subgraph.h"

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

Term softmax_with_sinks(const Term& scores, const Term& sinks) {
  const Term rows = scores.op("Shape", {}, {{"end", 3}}).concat(scores.integers({1}), 0);
  const Term column = sinks.cast_like(scores).reshape({-1, 1, 1}).op("Expand", {rows});
  return scores.concat(column, 3).op("Softmax").slice(3, 0, -1);
}

Attended attend_in_steps(const Term& query, const Term& key, const Term& value, float scale,
                         const AttentionOptions& options) {
  const Term products = (query.widened() * scale).op("MatMul", {key.widened().transpose({0, 1, 3, 2})});
  const Term capped =
      options.softcap > 0 ? (products / options.softcap).op("Tanh") * options.softcap : products;
  const Term biased = options.bias != nullptr ? capped + query.with(options.bias).widened() : capped;
  const Term raw =
      options.sinks != nullptr ? softmax_with_sinks(biased, query.with(options.sinks)) : biased.op("Softmax");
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

// Its two subgraphs, which each map the whole tensor, are copied in around the softmax.
Values expand_flex_attention(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  if (own_input_count(node) != 3) reject("it takes a query, a key and a value");
  const Term query = in[0].widened();
  const float scale = node.attributes.real("scale", 0);
  if (!node.attributes.has("score_mod") && !node.attributes.has("prob_mod"))
    return {query.with(attend(query, in[1].widened(), in[2].widened(), {.scale = scale}).result)
                .cast_like(in[2])};

  const auto modified = [&](const char* name, const Term& x) {
    if (!node.attributes.has(name)) return x;
    Values arguments = {x};
    arguments.insert(arguments.end(), node.inputs.begin() + 3, node.inputs.end());
    const Values results = builder.copy_in(node.attributes.graph(name), arguments);
    if (results.size() != 1) reject("{} must have one output", name);
    return x.with(results[0]);
  };
  const Term scaled = scale != 0 ? query * scale : query / query.dimension(3).cast_like(query).op("Sqrt");
  Term scores = scaled.op("MatMul", {repeat_heads(in[1].widened(), query).transpose({0, 1, 3, 2})});
  if (node.attributes.has("softmax_precision"))
    scores = scores.cast(dtype_attribute(node.attributes, "softmax_precision", DType::kFloat32));
  const Term weights = modified("prob_mod", modified("score_mod", scores).op("Softmax")).cast_like(query);
  return {weights.op("MatMul", {repeat_heads(in[2].widened(), query)}).cast_like(in[2])};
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

constexpr Schema kAttentionSchemas[] = {
    {.name = "Attention", .inputs = {3, 7}, .outputs = {1, 4}, .expand = expand_attention},
    {.name = "RotaryEmbedding", .inputs = {3, 4}, .shapes = infer_rotary, .expand = expand_rotary},
    {.name = "ai.onnx.preview.FlexAttention",
     .inputs = {3, kVariadic},
     .traits = kInlinesSubgraphs,
     .expand = expand_flex_attention},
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
  if (options.softcap > 0 || options.exposed_stage >= 0 || options.sinks != nullptr)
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
