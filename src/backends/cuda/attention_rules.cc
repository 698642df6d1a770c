#include "backends/cuda/attention_rules.h"

#include "graph/operators/fused.h"
#include "graph/operators/term.h"
#include "graph/passes/pattern.h"
#include "graph/permutation.h"

namespace doppio::cuda {
namespace {

using operators::Term;

constexpr size_t kHeadInputs = 3;
constexpr int kPackedRank = 5;

// One position of an axis, which it drops.
struct Pick {
  Value* source = nullptr;
  int axis = 0;
  int64_t position = 0;
};

std::optional<int64_t> only_integer(const Value* value) {
  if (value == nullptr || !value->constant || value->constant.size() != 1) return std::nullopt;
  return value->constant.to_integers()[0];
}

Pick as_pick(const Value* value) {
  const auto pick = [](const Node& node, int64_t axis, std::optional<int64_t> position) {
    Value* source = node.input(0);
    return source->rank() == kPackedRank && position >= 0
               ? Pick{source, normalize_axis(axis, kPackedRank), *position}
               : Pick();
  };
  if (const Node* gather = pattern::made_by(value, "Gather");
      gather != nullptr && gather->input(1)->rank() == 0)
    return pick(*gather, gather->attributes.integer("axis", 0), only_integer(gather->input(1)));

  const Node* squeeze = pattern::made_by(value, "Squeeze");
  const auto dropped = squeeze != nullptr ? only_integer(squeeze->input(1)) : std::nullopt;
  const Node* cut = dropped ? squeeze->input(0)->producer : nullptr;
  if (cut == nullptr || squeeze->input(0)->rank() != kPackedRank) return {};
  const int axis = normalize_axis(*dropped, kPackedRank);
  const auto is_axis = [&](std::optional<int64_t> other) {
    return other && normalize_axis(*other, kPackedRank) == axis;
  };
  if (cut->is("Slice") && is_axis(only_integer(cut->input(3))) &&
      (cut->input(4) == nullptr || only_integer(cut->input(4)) == 1))
    return pick(*cut, axis, only_integer(cut->input(1)));
  const auto is_single = [&](const Value* part) {
    return part != nullptr && part->rank() == kPackedRank && part->dim(axis).is(1);
  };
  if (cut->is("Split") && is_axis(cut->attributes.integer("axis", 0)) &&
      std::ranges::all_of(cut->outputs, is_single))
    return pick(*cut, axis, std::ranges::find(cut->outputs, squeeze->input(0)) - cut->outputs.begin());
  return {};
}

}  // namespace

// The planner notices a Slice, whose readers may then look past it.
Values read_heads_in_place(Builder& builder, const Node& node) {
  if (!node.is("doppio.Attention")) return {};
  Values inputs = node.inputs;
  Attributes attributes = node.attributes;
  for (size_t index = 0; index < kHeadInputs; ++index) {
    const Pick pick = as_pick(inputs[index]);
    if (pick.source == nullptr) continue;
    auto [source, order] = pattern::as_transposed(pick.source);
    if (source == nullptr)
      std::tie(source, order) = std::pair(pick.source, identity_permutation(kPackedRank));
    const int64_t axis = order[pick.axis];
    order.erase(order.begin() + pick.axis);
    for (int64_t& other : order) other -= other > axis ? 1 : 0;
    const Integers layout = compose(order, attributes.integers(fused::kAttentionLayouts[index]));
    const Dim count = source->dim(static_cast<int>(axis));
    if (layout.back() != std::ssize(layout) - 1 || !count.is_known() || pick.position >= count.value())
      continue;

    const Term whole(builder, source);
    inputs[index] =
        whole.slice(axis, pick.position, pick.position + 1).op("Squeeze", {whole.integers({axis})});
    attributes.set({fused::kAttentionLayouts[index], layout});
  }
  return inputs == node.inputs ? Values() : Values{builder.op(node.op(), inputs, attributes)};
}

Values pad_heads(Builder& builder, const Node& node) {
  constexpr int64_t kUnitBytes = 16;
  constexpr int64_t kDeepest = 128;
  if (!node.is("doppio.Attention")) return {};
  const int64_t unit = kUnitBytes / static_cast<int64_t>(element_size(node.input(0)->dtype));
  const auto ends_in_depth = [&](std::string_view name) {
    const Integers layout = node.attributes.integers(name);
    return layout.back() == std::ssize(layout) - 1;
  };
  std::array<int64_t, kHeadInputs> depths = {};
  for (size_t index = 0; index < kHeadInputs; ++index) {
    const Value* heads = node.input(index);
    if (!ends_in_depth(fused::kAttentionLayouts[index]) || heads->rank() != kPackedRank - 1 ||
        !heads->dim(-1).is_known())
      return {};
    depths[index] = heads->dim(-1).value();
  }
  if (std::ranges::all_of(depths, [&](int64_t depth) { return depth % unit == 0; }) ||
      std::ranges::max(depths) > kDeepest || depths[0] != depths[1] || !ends_in_depth("output_perm")) {
    return {};
  }
  Values inputs = node.inputs;
  for (size_t index = 0; index < kHeadInputs; ++index) {
    const Term heads(builder, inputs[index]);
    inputs[index] = heads.op("Pad", {heads.integers({0, round_up(depths[index], unit) - depths[index]}),
                                     nullptr, heads.integers({-1})});
  }
  return {Term(builder, builder.op(node.op(), inputs, node.attributes)).slice(-1, 0, depths.back())};
}

Values summarize_mask(Builder& builder, const Node& node) {
  constexpr size_t kMask = 3;
  if (!node.is("doppio.Attention") || node.inputs.size() != kMask + 1 ||
      node.input(0)->dtype == DType::kFloat32)
    return {};
  const Term mask(builder, node.input(kMask));
  if (mask->rank() < 2) return {};
  Values inputs = node.inputs;
  inputs.push_back(mask.cast(DType::kFloat32).op("Abs").reduce("ReduceMax", {-2}));
  return {builder.op(node.op(), inputs, node.attributes)};
}

}  // namespace doppio::cuda
