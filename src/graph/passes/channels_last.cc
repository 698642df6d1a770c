// Each convolution or pooling becomes transpose, channels-last operator, transpose back. An operator that
// reads such a result then moves above the transpose back, until that meets the next transpose and cancels.
#include <unordered_set>

#include "graph/passes/fusions.h"
#include "graph/permutation.h"

namespace doppio {
namespace {

using namespace pattern;

// Moves a Pad of zeros around the spatial axes into a convolution's own padding. Not so for pooling, where
// padding never wins a maximum and may not count in a mean.
void absorb_padding(Value*& input, Attributes& attributes, int rank) {
  const Node* pad = made_only_for_this(input, "Pad");
  if (pad == nullptr || pad->attributes.string("mode", "constant") != "constant" ||
      !pad->input(1)->constant || (pad->input(2) != nullptr && pad->input(2)->scalar() != 0.0) ||
      pad->input(3) != nullptr || attributes.string("auto_pad", "NOTSET") != "NOTSET") {
    return;
  }
  const Integers added = pad->input(1)->constant.to_integers();
  Integers pads = attributes.integers("pads", Integers(2 * static_cast<size_t>(rank - 2), 0));
  if (std::ssize(added) != 2L * rank || std::ssize(pads) != 2L * (rank - 2)) return;

  auto total = pads.begin();
  for (int index = 0; index < 2 * rank; ++index) {
    const bool is_spatial = index % rank >= 2;
    if (added[index] < 0 || (!is_spatial && added[index] != 0)) return;
    if (is_spatial) *total = checked_add(*total, added[index]);
    total += is_spatial ? 1 : 0;
  }
  attributes.set({"pads", pads});
  input = pad->input(0);
}

// The transpose goes above a quantisation, so that the conversion stays next to the operator that absorbs it.
Value* to_channels_last_data(Builder& builder, Value* value, int rank) {
  const auto convert_again = [&](const Node& node, Value* data) {
    return builder.op(node.op(), {data, node.input(1), node.input(2)}, node.attributes);
  };
  const Node* dequantize = made_by(value, "DequantizeLinear");
  if (dequantize == nullptr || !has_one_scale(*dequantize) || bit_count(dequantize->input(0)->dtype) != 8) {
    Value* merged = fusions::transpose_through_reshape(builder, value, to_channels_last(rank), false);
    return merged != nullptr ? merged : transpose(builder, value, to_channels_last(rank));
  }
  const Node* quantize = made_only_for_this(dequantize->input(0), "QuantizeLinear");
  const bool moves_both =
      quantize != nullptr && has_one_scale(*quantize) && quantize->input(0)->producer == nullptr;
  Value* data = transpose(builder, (moves_both ? quantize : dequantize)->input(0), to_channels_last(rank));
  return convert_again(*dequantize, moves_both ? convert_again(*quantize, data) : data);
}

Values convert_window_operator(Builder& builder, const Node& node) {
  const bool is_pool = (node.is("MaxPool") || node.is("AveragePool")) && node.outputs.size() == 1;
  if ((!node.is("Conv") && !is_pool) || !is_fusable(node.outputs[0])) return {};
  const int rank =
      is_pool ? static_cast<int>(node.attributes.integers("kernel_shape").size()) + 2 : node.input(1)->rank();
  if (rank < 3 || rank > 5) return {};

  Values inputs = node.inputs;
  Attributes attributes = node.attributes;
  if (!is_pool) absorb_padding(inputs[0], attributes, rank);
  inputs[0] = to_channels_last_data(builder, inputs[0], rank);
  Value* result = builder.op(text("doppio.{}", node.op()), inputs, attributes);
  return {builder.transpose(result, to_channels_first(rank))};
}

// One node that reads channels-last data through a transpose back, on its way above that transpose.
class Hoist {
 public:
  Hoist(Builder& builder, const Node& node, int rank)
      : builder_(builder),
        node_(node),
        rank_(rank),
        back_(to_channels_first(rank)),
        inputs_(node.inputs),
        attributes_(node.attributes) {}

  Values elementwise() {
    for (Value*& input : inputs_) {
      if (input == nullptr || input->rank() == 0) continue;
      if (input->rank() < 0 || input->rank() > rank_) return {};
      const Integers all = identity_permutation(rank_ - input->rank());
      if (!all.empty()) input = builder_.op("Unsqueeze", {input, builder_.integers(all)});
      move(input);
    }
    return finish();
  }

  Values along_axis(int64_t default_axis, size_t data_inputs) {
    for (size_t index = 0; index < data_inputs; ++index) move(inputs_[index]);
    attributes_.set({"axis", back_[normalize_axis(attributes_.integer("axis", default_axis), rank_)]});
    return finish();
  }

  // For an operator that lists its axes in an input; by default, the first `default_count`.
  Values along_axes(size_t index, Dim default_count) {
    std::optional<Integers> axes = constant_axes(node_, index, rank_);
    if (node_.input(index) == nullptr && default_count.is_known() && default_count.value() <= rank_) {
      axes = identity_permutation(static_cast<int>(default_count.value()));
    }
    if (!axes) return {};
    inputs_.resize(std::max(inputs_.size(), index + 1));
    inputs_[index] = builder_.integers(moved(*axes));
    move(inputs_[0]);
    return finish();
  }

  // Only the first output is an image; dynamic quantisation's others are scalars.
  Values quantization() {
    if (inputs_.size() > 1 && !has_one_scale(node_)) return {};
    move(inputs_[0]);
    Values results = builder_.op(node_.op(), inputs_, attributes_, node_.outputs.size());
    results[0] = builder_.transpose(results[0], back_);
    return results;
  }

  // Its result is no image.
  Values moments() {
    attributes_.set({"axis", back_[normalize_axis(attributes_.integer("axis"), rank_)]});
    move(inputs_[0]);
    return {builder_.op(node_.op(), inputs_, attributes_)};
  }

  Values resize() {
    attributes_.set({"axes", moved(attributes_.integers("axes", identity_permutation(rank_)))});
    move(inputs_[0]);
    return finish();
  }

  Values reduction() {
    std::optional<Integers> axes = constant_axes(node_, 1, rank_);
    if (!axes || axes->empty()) return {};
    const Integers reduced = moved(*axes);
    inputs_[1] = builder_.integers(reduced);
    move(inputs_[0]);
    if (attributes_.flag("keepdims", true)) return finish();

    // The axes that are left close ranks.
    std::erase_if(back_, [&](int64_t axis) { return std::count(reduced.begin(), reduced.end(), axis) > 0; });
    for (int64_t& axis : back_)
      axis -= std::count_if(reduced.begin(), reduced.end(), [=](int64_t gone) { return gone < axis; });
    return finish();
  }

 private:
  void move(Value*& input) const {
    if (input != nullptr) input = transpose(builder_, input, to_channels_last(rank_));
  }

  Integers moved(Integers axes) const {
    for (int64_t& axis : axes) axis = back_[normalize_axis(axis, rank_)];
    return axes;
  }

  Values finish() const {
    Values results = builder_.op(node_.op(), inputs_, attributes_, node_.outputs.size());
    for (Value*& result : results) result = builder_.transpose(result, back_);
    return results;
  }

  Builder& builder_;
  const Node& node_;
  int rank_;
  Integers back_;  // Also where each channels-first axis is in the channels-last data.
  Values inputs_;
  Attributes attributes_;
};

// The values that this pass made channels-last. A model's own transpose of a sequence may look the same, as
// that of a vision transformer's patches does, but no later transpose would cancel it. That of an image is
// for a convolution.
using ChannelsLast = std::unordered_set<const Value*>;

// The rank of channels-last data that `value` is a transpose back of, or zero.
int channels_last_rank(const Value* value, const ChannelsLast& made) {
  const Transposed transposed = as_transposed(value);
  const auto rank = static_cast<int>(transposed.permutation.size());
  if (!made.contains(transposed.source) && (rank != 4 || made.empty())) return 0;
  return rank >= 3 && transposed.permutation == to_channels_first(rank) ? rank : 0;
}

Values hoist_above_transpose(Builder& builder, const Node& node, const ChannelsLast& made) {
  const bool is_elementwise = node.schema->has(kElementwise);
  const size_t data_inputs = is_elementwise || node.is("Concat") ? node.inputs.size() : 1;
  int rank = 0;
  for (size_t index = 0; index < data_inputs; ++index)
    rank = std::max(rank, channels_last_rank(node.input(index), made));
  if (rank == 0) return {};

  Hoist hoist(builder, node, rank);
  if (is_elementwise) return hoist.elementwise();
  if (node.is("Concat") || node.is("Split")) return hoist.along_axis(0, data_inputs);
  if (node.is("Slice")) return hoist.along_axes(3, node.input(1)->dim(0));
  if (node.is("Pad")) return hoist.along_axes(3, rank);
  if (node.is("QuantizeLinear") || node.is("DequantizeLinear") || node.is("DynamicQuantizeLinear"))
    return hoist.quantization();
  if (node.is("doppio.BatchNorm")) return hoist.along_axis(1, 1);
  if (node.is("doppio.Moments")) return hoist.moments();
  // Most resizes enlarge, so an output is better transposed before.
  const Values& outputs = builder.graph().outputs();
  if (node.is("Resize") && std::count(outputs.begin(), outputs.end(), node.outputs[0]) == 0)
    return hoist.resize();
  if (node.op().starts_with("Reduce")) return hoist.reduction();
  return {};
}

// PyTorch writes a group norm as the instance norm of [N,groups,-1], between two Reshapes.
Values convert_group_norm(Builder& builder, const Node& node, const ChannelsLast& made) {
  const Node* norm = node.is("Reshape") ? made_only_for_this(node.input(0), "InstanceNormalization") : &node;
  if (norm == nullptr || !is_one_of(*norm, {"GroupNormalization", "InstanceNormalization"})) return {};
  Value* image = norm == &node ? node.input(0) : argument_of(norm->input(0), "Reshape");
  const int rank = channels_last_rank(image, made);
  if (rank == 0 || !is_fusable(image) || !image->shape || image->shape != node.outputs[0]->shape) return {};
  const Dim channels = image->dim(1);
  const Dim groups =
      norm->is("GroupNormalization") ? norm->attributes.integer("num_groups") : norm->input(0)->dim(1);
  if (!channels.is_known() || !groups.is_known() || channels / groups * groups != channels ||
      norm->input(0)->dim(0) != image->dim(0) || !norm->input(1)->dim(0).is_known() ||
      !norm->input(2)->dim(0).is_known())
    return {};

  const auto for_channels = [&](Value* parameter) {
    if (parameter->dim(0) == channels) return parameter;
    Value* repeated = builder.op("Expand", {builder.reshape(parameter, {groups.value(), 1}),
                                            builder.integers({groups.value(), (channels / groups).value()})});
    return builder.reshape(repeated, {channels.value()});
  };
  Value* result =
      builder.op("doppio.GroupNormalization",
                 {transpose(builder, image, to_channels_last(rank)), for_channels(norm->input(1)),
                  for_channels(norm->input(2))},
                 {{"num_groups", groups.value()}, {"epsilon", norm->attributes.real("epsilon", 1e-5F)}});
  return {builder.transpose(result, to_channels_first(rank))};
}

// A sequence that is made an image is channels-last already, and so is an image that is made a sequence.
Values skip_transposes_around_reshape(Builder& builder, const Node& node, const ChannelsLast& made) {
  constexpr int kImageRank = 4;
  Value* result = nullptr;
  if (const Transposed last = as_transposed(node.outputs[0]); last.source != nullptr) {
    result = fusions::transpose_through_reshape(builder, last.source, last.permutation, false);
  } else if (node.is("Reshape") && !made.empty()) {
    result = fusions::transpose_through_reshape(builder, node.outputs[0], to_channels_last(kImageRank), true);
    if (result != nullptr) result = builder.transpose(result, to_channels_first(kImageRank));
  }
  return result != nullptr ? Values{result} : Values();
}

}  // namespace

void use_channels_last(Graph& graph, const Folding& folding) {
  ChannelsLast made;
  const Rule rules[] = {[&](Builder& builder, const Node& node) {
    Values results = convert_window_operator(builder, node);
    if (results.empty()) results = fusions::convert_transposed_convolution(builder, node);
    if (results.empty()) results = hoist_above_transpose(builder, node, made);
    if (results.empty()) results = convert_group_norm(builder, node, made);
    for (const Value* result : results) made.insert(as_transposed(result).source);
    return results.empty() ? skip_transposes_around_reshape(builder, node, made) : results;
  }};
  rewrite(graph, folding, rules);
}

}  // namespace doppio
