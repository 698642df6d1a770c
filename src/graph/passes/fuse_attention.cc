// softmax(scale query key^T + mask) value, with the scale and the transposes wherever an exporter put them.
#include <cmath>

#include "core/trace.h"
#include "graph/operators/fused.h"
#include "graph/passes/fusions.h"
#include "graph/permutation.h"

namespace doppio::fusions {
namespace {

using namespace pattern;

// Bounds every search back through a chain of nodes.
constexpr int kMostSteps = 4;

struct Mask {
  Value* value;
  const Node* regrouping = nullptr;  // A Reshape of the scores, if the mask is added to its result.
};

struct Scores {
  const Node* product = nullptr;
  std::vector<Mask> masks;
  double scale = 1;
};

bool has_known_size(const Value* value) {
  const std::optional<Shape> shape = value->shape ? to_shape(*value->shape) : std::nullopt;
  return shape && element_count(*shape) > 0;
}

Scores match_scores(Value* value, int steps = kMostSteps) {
  if (const Node* product = made_only_for_this(value, "MatMul")) return {product, {}};
  if (steps == 0) return {};

  if (const WithScalar scaled = as_scaled(value); scaled.operand != nullptr) {
    Scores scores = match_scores(scaled.operand, steps - 1);
    scores.scale *= scaled.scalar;
    return scores.masks.empty() ? scores : Scores();
  }
  // Attention in windows gives the windows an axis of their own while it adds their masks.
  const Node* merge = made_only_for_this(value, "Reshape");
  const Node* regrouped = merge != nullptr ? made_only_for_this(merge->input(0), "Add") : nullptr;
  if (const Node* split =
          regrouped != nullptr ? made_only_for_this(regrouped->input(0), "Reshape") : nullptr) {
    if (value->shape != split->input(0)->shape || !has_known_size(value) ||
        !has_known_size(split->outputs[0]) || regrouped->outputs[0]->shape != split->outputs[0]->shape) {
      return {};
    }
    Scores scores = match_scores(split->input(0), steps - 1);
    scores.masks.push_back({regrouped->input(1), split});
    return scores;
  }
  const Node* sum = made_only_for_this(value, "Add");
  for (size_t side = 0; sum != nullptr && side < 2; ++side) {
    Scores scores = match_scores(sum->input(side), steps - 1);
    scores.masks.push_back({sum->input(1 - side)});
    if (scores.product != nullptr) return scores;
  }
  return {};
}

Value* fit_to_scores(Builder& builder, const Mask& mask) {
  if (mask.regrouping == nullptr) return mask.value;
  const auto sizes_of = [&](const Value* value) { return builder.integers(shape_of(value)); };
  Value* whole = builder.op("Expand", {mask.value, sizes_of(mask.regrouping->outputs[0])});
  return builder.op("Reshape", {whole, sizes_of(mask.regrouping->input(0))});
}

// Softmax's result, if `value` is that with each NaN replaced by zero.
Value* without_nan_guard(const Value* value) {
  const Node* where = made_only_for_this(value, "Where");
  if (where == nullptr) return nullptr;
  Value* weights = where->input(2);
  const bool is_guard =
      argument_of(where->input(0), "IsNaN") == weights && scalar_beside(where->input(1), weights) == 0.0;
  return is_guard ? weights : nullptr;
}

// Looks through the transposes and scalar factors of input `index`, and moves them into the attributes.
void absorb_layout(Builder& builder, Value*& input, size_t index, Attributes& attributes) {
  const bool may_scale = index < 2;
  for (int step = 0; step < kMostSteps; ++step) {
    // A projection may be scaled before it is cut into heads.
    const Node* cut = made_by(input, "Reshape");
    const WithScalar scaled = may_scale ? as_scaled(cut != nullptr ? cut->input(0) : input) : WithScalar();
    const float scale = attributes.real("scale") * static_cast<float>(scaled.scalar);
    if (scaled.operand != nullptr && std::isnormal(scale)) {
      attributes.set({"scale", scale});
      input = cut != nullptr ? builder.op("Reshape", {scaled.operand, cut->input(1)}, cut->attributes)
                             : scaled.operand;
    } else if (const Transposed inner = as_transposed(input); inner.source != nullptr) {
      // Kernels want the depth to stay last in memory, as it is unless a cache stores keys transposed.
      const Integers layout =
          compose(inner.permutation, attributes.integers(fused::kAttentionLayouts[index]));
      if (layout.back() != 3 && attributes.integers(fused::kAttentionLayouts[index]).back() == 3) return;
      attributes.set({fused::kAttentionLayouts[index], layout});
      input = inner.source;
    }
  }
}

// The heads of a result are nearly always merged next, so it is written as [batch,sequence,heads,depth] and
// transposed back: that cancels against the exporter's own Transpose.
Value* build_attention(Builder& builder, Values inputs, Attributes attributes) {
  for (size_t index = 0; index < 3; ++index) absorb_layout(builder, inputs[index], index, attributes);
  const Integers heads_inside = {0, 2, 1, 3};
  const Integers wanted = attributes.integers("output_perm");
  attributes.set({"output_perm", heads_inside});
  return builder.transpose(builder.op("doppio.Attention", std::move(inputs), attributes),
                           compose(heads_inside, wanted));
}

}  // namespace

Values fuse_attention(Builder& builder, const Node& node) {
  if (!node.is("MatMul") || !is_fusable(node.outputs[0])) return {};
  Value* guarded = without_nan_guard(node.input(0));
  const Value* weights = guarded != nullptr ? guarded : node.input(0);
  const Node* softmax = made_by(weights, "Softmax");
  if (softmax == nullptr) return {};

  const auto decline = [&](const char* reason) {
    trace("{} is not fused as attention: {}", describe(node), reason);
    return Values();
  };
  const int rank = weights->rank();
  if (rank != 3 && rank != 4) return decline("the weights do not have 3 or 4 dimensions");
  if (weights->reader_count != (guarded != nullptr ? 2 : 1))
    return decline("something else reads the weights");
  if (normalize_axis(softmax->attributes.integer("axis", -1), rank) != rank - 1)
    return decline("the axis is not the last");

  const Scores scores = match_scores(softmax->input(0));
  if (scores.product == nullptr) return decline("the scores are not a scaled product plus masks");
  Values inputs = {scores.product->input(0), scores.product->input(1), node.input(1)};
  if (std::any_of(inputs.begin(), inputs.end(), [&](const Value* input) { return input->rank() != rank; })) {
    return decline("query, key and value differ in rank");
  }

  Value* mask = nullptr;
  for (const Mask& part : scores.masks) {
    Value* term = fit_to_scores(builder, part);
    mask = mask != nullptr ? builder.op("Add", {mask, term}) : term;
  }
  if (rank == 3) {
    for (Value*& input : inputs) input = builder.op("Unsqueeze", {input, builder.integers({0})});
  }
  inputs.push_back(mask);

  const Integers same = identity_permutation(4);
  Value* result = build_attention(builder, inputs,
                                  {{"scale", static_cast<float>(scores.scale)},
                                   {"zero_nan", guarded != nullptr ? 1 : 0},
                                   {"query_perm", same},
                                   {"key_perm", Integers{0, 1, 3, 2}},
                                   {"value_perm", same},
                                   {"output_perm", same}});
  return {rank == 3 ? builder.op("Squeeze", {result, builder.integers({0})}) : result};
}

Values absorb_attention_layouts(Builder& builder, const Node& node) {
  if (!node.is("doppio.Attention") || !is_identity(node.attributes.integers("output_perm"))) return {};
  return {build_attention(builder, node.inputs, node.attributes)};
}

}  // namespace doppio::fusions
