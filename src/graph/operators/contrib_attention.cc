// ONNX Runtime's attention operators.
//
// doppio.PaddingMask(mask, [batch,keys]) says which keys their padding mask leaves visible.
#include <cmath>

#include "graph/operators/attention.h"
#include "graph/operators/families.h"
#include "graph/operators/rules.h"

namespace doppio::operators {
namespace {

constexpr double kMaskFilterValue = -10000;

// A padding mask is each sequence's length (then, maybe, each one's start), or ones and zeros for each key.
void infer_padding_mask(Inference& node) {
  const Dims& mask = node.shape(0);
  const Dims sizes = node.content(1).value_or(unknown_dims(2));
  if (mask.empty() || mask.size() > 3 || sizes.size() != 2)
    reject("the mask must have from 1 to 3 dimensions");
  node.set_shape({mask.size() == 1 ? sizes[0] : mask[0], 1, mask.size() == 3 ? mask[1] : 1, sizes[1]});
}

Values expand_padding_mask(Builder& builder, const Node& node) {
  const Term mask = Term(builder, node.input(0)).cast(DType::kInt64);
  const Shape shape = shape_of(node.outputs[0]);
  if (mask->rank() > 1) return {mask.op("Greater", {mask.integer(0)}).reshape(shape)};
  const Term bounds = mask.reshape({-1, shape[0], 1});
  const Term keys = mask.positions(shape[3]);
  if (bounds.size(0) > 2) fail(Fault::kUnsupported, "a mask of cumulative lengths is not supported");
  Term is_visible = keys.op("Less", {bounds.slice(0, 0, 1)});
  if (bounds.size(0) == 2)
    is_visible = is_visible.op("And", {keys.op("GreaterOrEqual", {bounds.slice(0, 1, 2)})});
  return {is_visible.reshape(shape)};
}

// The masks that Attention and MultiHeadAttention share.
Attended attend_masked(const Node& node, const Term& query, const Term& key, const Term& value,
                       Value* padding, Value* bias) {
  if (padding != nullptr) {
    const Term is_visible =
        query.with(padding).op("doppio.PaddingMask", {key.dimension(0).concat(key.dimension(2), 0)});
    bias = hide_keys(query, bias, is_visible, node.attributes.real("mask_filter_value", kMaskFilterValue));
  }
  if (node.attributes.flag("unidirectional")) {
    const Visibility causal{.offset = key.dimension(2) - query.dimension(2), .right_reach = 0};
    bias = hide_keys(query, bias, visible_keys(query, key, causal), -HUGE_VAL);
  }
  return attend(query, key, value,
                {.bias = bias, .scale = node.attributes.real("scale", 0), .merges_heads = true});
}

// Attends on a projection that holds query, key and value side by side. `past` is
// [2,batch,heads,length,depth].
Values attend_projected(Builder& builder, const Node& node, const Term& projected, Value* padding,
                        const Term& past, Value* bias) {
  refuse_flags(node, {"do_rotary", "past_present_share_buffer"});
  const int64_t heads = positive_attribute(node.attributes, "num_heads");
  Values inputs = {projected};
  if (node.attributes.has("qkv_hidden_sizes"))
    inputs.push_back(builder.integers(node.attributes.integers("qkv_hidden_sizes")));
  const Values parts = builder.op("Split", inputs, {{"axis", 2}}, 3);
  const auto with_past = [&](int64_t index) {
    const Term fresh = split_heads(projected.with(parts[index + 1]), heads);
    return past == nullptr ? fresh : past.gather(past.integer(index), 0).concat(fresh, 2);
  };
  const Term key = with_past(0);
  const Term value = with_past(1);
  Values outputs = {
      attend_masked(node, split_heads(projected.with(parts[0]), heads), key, value, padding, bias).result};
  if (node.outputs.size() > 1) outputs.push_back(key.unsqueeze({0}).concat(value.unsqueeze({0}), 0));
  return outputs;
}

Values expand_contrib_attention(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  refuse_inputs_from(node, 6);
  const Term projected = in[0].op("MatMul", {in[1]});
  return attend_projected(builder, node, in.has(2) ? projected + in[2] : projected, in[3], in[4], in[5]);
}

Values expand_quantized_attention(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term projected =
      in[0].op("com.microsoft.MatMulIntegerToFloat", {in[1], in[3], in[4], in[6], in[7], in[2]});
  return attend_projected(builder, node, projected, in[5], in[8], nullptr);
}

// Keys and values that have four dimensions are split into heads, and hold their bias, already.
Values expand_multi_head_attention(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  refuse_inputs_from(node, 8);
  if (!in.has(2)) fail(Fault::kUnsupported, "packed keys and values are not supported");
  const int64_t heads = positive_attribute(node.attributes, "num_heads");
  const auto prepared = [&](size_t index) {
    if (in[index]->rank() == 4) return in[index];
    if (!in.has(3)) return split_heads(in[index], heads);
    const Term first = in[0].dimension(2) * static_cast<double>(index);
    return split_heads(in[index] + in[3].op("Slice", {first, first + in[index].dimension(2)}), heads);
  };
  const Term key = in.has(6) ? in[6].concat(prepared(1), 2) : prepared(1);
  const Term value = in.has(6) ? in[7].concat(prepared(2), 2) : prepared(2);
  return outputs_for(node, {attend_masked(node, prepared(0), key, value, in[4], in[5]).result, key, value});
}

// (x, positions, cosines, sines). A single position is that of the first token.
Values expand_contrib_rotary(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  refuse_flags(node, {"is_packed_batching"});
  Attributes attributes = node.attributes;
  if (attributes.integer("num_heads", 0) == 0) {
    attributes.set({"num_heads", (Dim(in[0].size(-1)) / (Dim(in[2].size(-1)) * 2)).value()});
  }
  Term positions = in[1];
  if (element_count(positions.shape()) == 1)
    positions = positions.reshape({1, 1}) + positions.positions(in[0].size(-2));
  return {in[0].op("RotaryEmbedding", {in[2], in[3], positions}, attributes)};
}

// (x, positions [3,batch,tokens], cosines, sines). Each pair of elements turns by the time, the row or the
// column.
Values expand_multimodal_rotary(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  refuse_flags(node, {"is_packed_batching"});
  const Integers& sections = node.attributes.integers("mrope_section");
  if (sections.size() != 3 || std::ranges::min(sections) < 0) reject("mrope_section must be three sizes");
  const int64_t pairs = checked_add(checked_add(sections[0], sections[1]), sections[2]);
  const Term pair = in[1].integer(0).op("Range", {in[1].integer(pairs), in[1].integer(1)});
  const auto follows = [&](int64_t axis) {
    if (!node.attributes.flag("mrope_layout"))
      return pair.op("GreaterOrEqual", {pair.integer(sections[0] + (axis == 2 ? sections[1] : 0))});
    return pair.op("Mod", {pair.integer(3)})
        .op("Equal", {pair.integer(axis)})
        .op("And", {pair.op("Less", {pair.integer(checked_multiply(3, sections[axis]))})});
  };
  const auto rows_of = [&](const Term& table) {
    const auto along = [&](int64_t axis) { return table.gather(in[1].gather(pair.integer(axis), 0), 0); };
    return follows(2).where(along(2), follows(1).where(along(1), along(0))) *
           node.attributes.real("scale", 1);
  };
  return {in[0].op("RotaryEmbedding", {rows_of(in[2]), rows_of(in[3])}, node.attributes)};
}

constexpr Schema kContribAttentionSchemas[] = {
    {.name = "com.microsoft.Attention",
     .inputs = {2, 7},
     .outputs = {1, 2},
     .expand = expand_contrib_attention},
    {.name = "com.microsoft.MRotaryEmbedding", .inputs = {4}, .expand = expand_multimodal_rotary},
    {.name = "com.microsoft.MultiHeadAttention",
     .inputs = {1, 10},
     .outputs = {1, 4},
     .expand = expand_multi_head_attention},
    {.name = "com.microsoft.QAttention",
     .inputs = {5, 9},
     .outputs = {1, 2},
     .expand = expand_quantized_attention},
    {.name = "com.microsoft.RotaryEmbedding",
     .inputs = {4},
     .shapes = same_shape,
     .expand = expand_contrib_rotary},
    {.name = "doppio.PaddingMask",
     .inputs = {2},
     .shape_inputs = inputs_at(1),
     .types = gives<DType::kBool>,
     .shapes = infer_padding_mask,
     .expand = expand_padding_mask},
};

}  // namespace

Family contrib_attention() { return kContribAttentionSchemas; }

}  // namespace doppio::operators
