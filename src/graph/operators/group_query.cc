// ONNX Runtime's attention over a cache that it also extends: GroupQueryAttention, and SparseAttention, which
// is that with a mask of blocks.
#include "graph/operators/group_query.h"

#include <cmath>

#include "graph/operators/attention.h"
#include "graph/operators/families.h"
#include "graph/operators/rules.h"

namespace doppio::group_query {
namespace {

using namespace operators;

void type_cached_attention(Inference& node) {
  for (const size_t present : {kPresentKey, kPresentValue})
    node.set_dtype(node.dtype(node.has(kPastKey) ? kPastKey : kQuery), present);
}

// The present is as long as the sequence or, if the past is a sliding cache or has room to spare, as that.
template <size_t kTotal>
void infer_cached_attention(Inference& node) {
  const Dim heads = positive_attribute(node.attributes(), "num_heads");
  const Dim shared = positive_attribute(node.attributes(), "kv_num_heads");
  if (heads.value() % shared.value() != 0) reject("kv_num_heads must divide num_heads");
  const Dims& query = node.shape(kQuery, 3);
  const Dim depth = query[2] / (node.has(kKey) ? heads : heads + shared * 2);
  Dim length = single_integer(node, kTotal);
  if (node.attributes().flag("sliding_window_cache")) {
    length = node.shape(kPastKey, 4)[2];
    const int64_t window = positive_attribute(node.attributes(), "local_window_size");
    if (length.is_known() && length.value() < window)
      reject("a sliding cache must hold the window of {} positions, but holds {}", window, length.value());
  } else if (node.has(kPastKey)) {
    const Dim& past = node.shape(kPastKey, 4)[2];
    length = length.is_known() && past.is_known() ? std::max(length.value(), past.value()) : Dim::unknown();
  }
  node.set_shape({query[0], query[1], heads * depth});
  for (const size_t present : {kPresentKey, kPresentValue})
    node.set_shape({query[0], shared, length, depth}, present);
}

// A first prompt starts at position 0, and is padded on the right; later tokens end at each last position.
Term first_positions(const Term& counts, int64_t tokens, int64_t total) {
  return total == tokens ? counts * 0.0 : counts - counts.integer(tokens);
}

class Expansion {
 public:
  Expansion(Builder& builder, const Node& node)
      : node_(node),
        in_(builder, node),
        attributes_(node.attributes),
        heads_(attributes_.integer("num_heads")),
        shared_(attributes_.integer("kv_num_heads")),
        tokens_(in_[kQuery].size(1)),
        depth_(shape_of(node.outputs[0])[2] / heads_),
        total_(in_[kTotalLength]->constant.to_integers()[0]),
        counts_(in_[kLastPositions].cast(DType::kInt64).reshape({in_[kQuery].size(0)}) + 1.0),
        starts_(first_positions(counts_, tokens_, total_)),
        is_sliding_(attributes_.flag("sliding_window_cache")) {}

  Values outputs() const {
    Values parts = {in_[kQuery], in_[kKey], in_[kValue]};
    if (!in_.has(kKey)) {
      const Term widths = counts_.integers({heads_ * depth_, shared_ * depth_, shared_ * depth_});
      parts = counts_.builder().op("Split", {in_[kQuery], widths}, {{"axis", 2}}, 3);
    }
    const Term query = split_heads(rotated(normalized(parts[0], kQueryNorm), heads_), heads_);
    const bool is_borrowed = borrows_cache();
    const Term keys =
        is_borrowed ? in_[kPastKey] : appended(kPastKey, rotated(normalized(parts[1], kKeyNorm), shared_));
    const Term values = is_borrowed ? in_[kPastValue] : appended(kPastValue, counts_.with(parts[2]));

    const int64_t window = attributes_.integer("local_window_size", -1);
    const Visibility visibility{in_cache(starts_), in_cache(counts_), window > 0 ? window - 1 : -1,
                                attributes_.flag("causal", true) ? 0 : -1};
    Value* bias = in_.has(kBias) ? in_[kBias].op("doppio.PadMask", {keys.dimension(2)}) : in_[kBias];
    const bool is_smooth = attributes_.integer("smooth_softmax", 0) == 1;
    const AttentionOptions options{
        .bias = hide_keys(query, bias, visible_keys(query, keys, visibility), -HUGE_VAL),
        .scale = attributes_.real("scale", 0),
        .softcap = attributes_.real("softcap", 0),
        .merges_heads = true,
        .sinks = in_.has(kSinks) || !is_smooth ? in_[kSinks] : query.scalar(0)};
    const Attended attended = attend(query, widened(keys, kPastKey), widened(values, kPastValue), options);
    return outputs_for(node_, {attended.result, retained(keys), retained(values)});
  }

 private:
  // With no new keys, the past is another layer's present, and has these tokens already.
  bool borrows_cache() const {
    if (!in_.has(kKey) || in_[kKey].size(1) == tokens_) return false;
    if (in_[kKey].size(1) != 0 || in_[kValue].size(1) != 0 || is_sliding_ || in_[kPastKey].size(2) < total_)
      fail(Fault::kUnsupported, "there must be a key for each query, or none and a past of the total length");
    return true;
  }

  // A sliding cache starts at row 0 with its oldest position. Whenever it is full, it drops all but the
  // window. This is how many positions it has dropped once it has been given `count`.
  Term dropped(const Term& count) const {
    const int64_t capacity = in_[kPastKey].size(2);
    const int64_t window = attributes_.integer("local_window_size");
    const Term step = count.integer(capacity - window + 1);
    return (count - count.integer(window)).op("Max", {count.integer(0)}) / step * step;
  }

  Term in_cache(const Term& positions) const {
    return is_sliding_ ? positions - dropped(starts_) : positions;
  }

  // The rows of an extended cache that the present has. Those after a sliding cache's last are unspecified.
  Term retained(const Term& cache) const {
    if (!is_sliding_) return cache;
    const Shape shape = in_[kPastKey].shape();
    const Term rows = (dropped(counts_) - dropped(starts_)).unsqueeze({1}) + cache.positions(shape[2]);
    const Term inside = rows.op("Min", {rows.integer(cache.size(2) - 1)});
    return cache.op("GatherElements", {inside.unsqueeze({1, 3}).expand(shape)}, {{"axis", 2}});
  }

  Term normalized(Value* part, Input norm) const {
    const Term x = counts_.with(part);
    if (!in_.has(norm)) return x;
    const float epsilon = attributes_.real(norm == kQueryNorm ? "q_norm_epsilon" : "k_norm_epsilon",
                                           attributes_.real("qk_norm_epsilon", 1e-6F));
    return x.reshape({-1, depth_})
        .op("RMSNormalization", {in_[norm]}, {{"epsilon", epsilon}})
        .reshape(x.shape());
  }

  Term rotated(const Term& x, int64_t count) const {
    if (!attributes_.flag("do_rotary")) return x;
    const Term positions =
        in_.has(kPositions) ? in_[kPositions] : starts_.unsqueeze({1}) + x.positions(tokens_);
    return x.op("RotaryEmbedding", {in_[kCosine], in_[kSine], positions},
                {{"num_heads", count},
                 {"interleaved", attributes_.integer("rotary_interleaved", 0)},
                 {"rotary_embedding_dim", 2 * in_[kCosine].size(-1)}});
  }

  // An int8 cache has one scale, or one for each element of each head.
  bool is_quantized(Input past) const { return in_.has(past) && in_[past]->dtype == DType::kInt8; }
  Term scale_of(Input past) const {
    const Term scale = in_[past == kPastKey ? kKeyScale : kValueScale].cast(DType::kFloat32);
    return scale.reshape(element_count(scale.shape()) == 1 ? Shape() : Shape{shared_, 1, depth_});
  }
  Term widened(const Term& cache, Input past) const {
    return is_quantized(past) ? (cache.cast(DType::kFloat32) * scale_of(past)).cast_like(in_[kQuery]) : cache;
  }

  Term appended(Input past, const Term& packed) const {
    Term fresh = split_heads(packed, shared_);
    if (is_quantized(past)) {
      const Term steps = fresh.cast(DType::kFloat32) / scale_of(past);
      fresh = steps.op("QuantizeLinear", {steps.scalar(1), in_[past].scalar(0)});
    }
    const Term kept = in_.has(past) ? in_[past] : fresh.slice(2, 0, 0);
    const int64_t length = is_sliding_ ? kept.size(2) + tokens_ : std::max(total_, kept.size(2));
    if (length == tokens_) return fresh;
    return kept.op("Pad", {kept.integers({0, 0, 0, 0, 0, 0, length - kept.size(2), 0})})
        .op("TensorScatter", {fresh, in_cache(starts_)});
  }

  const Node& node_;
  Terms in_;
  const Attributes& attributes_;
  int64_t heads_;
  int64_t shared_;
  int64_t tokens_;
  int64_t depth_;
  int64_t total_;
  Term counts_;
  Term starts_;
  bool is_sliding_;
};

Values expand_group_query(Builder& builder, const Node& node) {
  refuse_inputs_from(node, kUnsupported);
  refuse_flags(node, {"qk_output"});
  if (node.attributes.flag("sliding_window_cache") && node.input(kBias) != nullptr)
    fail(Fault::kUnsupported, "attention_bias is not supported with sliding_window_cache");
  const Value* past = node.input(kPastKey);
  if (past != nullptr && past->dtype != node.input(kQuery)->dtype &&
      (past->dtype != DType::kInt8 || node.attributes.integer("kv_cache_bit_width", 8) != 8)) {
    fail(Fault::kUnsupported, "the cache must have the query's type, or 8-bit integers");
  }
  return Expansion(builder, node).outputs();
}

enum SparseInput : size_t {
  kRowStarts = 5,
  kBlockColumns,
  kSparseTotal,
  kKeyCounts,
  kSparseCosine,
  kSparseSine
};

// Which blocks of keys each block of queries sees, as bool[layouts,blocks,blocks], from the rows of each
// layout.
Tensor read_layouts(const Tensor& starts, const Tensor& columns, int64_t blocks) {
  if (starts.rank() != 2 || columns.rank() != 2 || starts.shape()[0] != columns.shape()[0] ||
      starts.size() == 0 || starts.shape()[1] <= blocks) {
    reject("the layouts do not cover {} blocks", blocks);
  }
  const Tensor is_seen = Tensor::zeros(DType::kBool, {starts.shape()[0], blocks, blocks});
  for (int64_t layout = 0; layout < starts.shape()[0]; ++layout) {
    const Integers bounds = starts.rows(layout, layout + 1).to_integers();
    const Integers seen = columns.rows(layout, layout + 1).to_integers();
    for (int64_t row = 0; row < blocks; ++row) {
      if (bounds[row] < 0 || bounds[row + 1] > std::ssize(seen))
        reject("a layout's row lies outside its columns");
      for (int64_t entry = bounds[row]; entry < bounds[row + 1]; ++entry) {
        if (seen[entry] >= 0 && seen[entry] < blocks)
          is_seen.data<bool>()[(layout * blocks + row) * blocks + seen[entry]] = true;
      }
    }
  }
  return is_seen;
}

Values expand_sparse(Builder& builder, const Node& node) {
  constexpr int64_t kMostBlocks = 1 << 13;
  const Terms in(builder, node);
  const int64_t block_size = positive_attribute(node.attributes, "sparse_block_size");
  const int64_t total = in[kSparseTotal]->constant.to_integers()[0];
  const int64_t tokens = in[kQuery].size(1);
  const int64_t blocks = (total - 1) / block_size + 1;
  if (total < 1 || checked_multiply(blocks, in[kRowStarts].size(0)) > 16 * kMostBlocks ||
      blocks > kMostBlocks)
    fail(Fault::kLimit, "a sequence can have 1 to {} blocks", kMostBlocks);
  const Term layouts =
      in[kQuery].constant(read_layouts(in[kRowStarts]->constant, in[kBlockColumns]->constant, blocks));

  const Term counts = in[kKeyCounts].cast(DType::kInt64).reshape({-1});
  const Term size = counts.integer(block_size);
  const Term rows = (first_positions(counts, tokens, total).unsqueeze({1}) + counts.positions(tokens)) / size;
  const Term of_head =
      counts.positions(node.attributes.integer("num_heads")).op("Mod", {counts.integer(layouts.size(0))});
  const Term is_seen = layouts.gather(rows, 1)
                           .gather(of_head, 0)
                           .transpose({1, 0, 2, 3})
                           .gather(counts.positions(total) / size, 3);
  return builder.op(
      "com.microsoft.GroupQueryAttention",
      {in[kQuery], in[kKey], in[kValue], in[kPastKey], in[kPastValue], counts - 1.0, in[kSparseTotal],
       in[kSparseCosine], in[kSparseSine], nullptr, hide_keys(in[kQuery], nullptr, is_seen, -HUGE_VAL)},
      node.attributes, node.outputs.size());
}

constexpr Schema kGroupQuerySchemas[] = {
    {.name = "com.microsoft.GroupQueryAttention",
     .inputs = {1, 17},
     .outputs = {1, 3},
     .shape_inputs = inputs_at(kTotalLength),
     .types = type_cached_attention,
     .shapes = infer_cached_attention<kTotalLength>,
     .expand = expand_group_query},
    {.name = "com.microsoft.SparseAttention",
     .inputs = {1, 11},
     .outputs = {1, 3},
     .shape_inputs = inputs_at(kRowStarts, kBlockColumns, kSparseTotal),
     .types = type_cached_attention,
     .shapes = infer_cached_attention<kSparseTotal>,
     .expand = expand_sparse},
};

}  // namespace
}  // namespace doppio::group_query

doppio::operators::Family doppio::operators::cached_attention() { return group_query::kGroupQuerySchemas; }
