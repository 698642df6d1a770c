// With stride s, output position q s + r of a transposed convolution only meets the taps j s + r. So it is an
// ordinary convolution with s times the channels, whose results are then interleaved.
#include "graph/operators/term.h"
#include "graph/passes/fusions.h"
#include "graph/permutation.h"

namespace doppio::fusions {
namespace {

using operators::Term;

// [inputs, outputs, taps x stride...] becomes [stride... x outputs, inputs, taps...], with the taps reversed.
Term phase_weights(const Term& weight, const Integers& strides) {
  const Shape shape = weight.shape();
  Shape split = {shape[0], shape[1]};
  Shape result = {shape[1] * element_count(strides), shape[0]};
  Integers phase_axes;
  Integers other_axes = {1, 0};
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    other_axes.push_back(std::ssize(split));
    phase_axes.push_back(std::ssize(split) + 1);
    result.push_back(shape[axis + 2] / strides[axis]);
    split.insert(split.end(), {result.back(), strides[axis]});
  }
  Term flipped = weight.reshape(split);
  for (const int64_t axis : phase_axes) flipped = flipped.slice(axis - 1, -1, INT64_MIN, -1);
  phase_axes.insert(phase_axes.end(), other_axes.begin(), other_axes.end());
  return flipped.transpose(phase_axes).reshape(result);
}

// [N, positions..., stride... x channels] becomes [N, positions x stride..., channels].
Term interleave(Builder& builder, const Term& phases, const Integers& strides, int64_t channels) {
  const auto rank = std::ssize(strides);
  Integers split(rank + 1, 0);
  split.insert(split.end(), strides.begin(), strides.end());
  split.push_back(channels);
  Integers order = {0};
  Values sizes = {phases.dimension(0)};
  for (int axis = 1; axis <= rank; ++axis) {
    order.insert(order.end(), {axis, rank + axis});
    sizes.push_back(phases.dimension(axis) * phases.integer(strides[axis - 1]));
  }
  order.push_back(2 * rank + 1);
  sizes.push_back(phases.integers({channels}));
  return phases.reshape_keeping(split).transpose(order).op(
      "Reshape", {builder.op("Concat", sizes, {{"axis", 0}})}, {{"allowzero", 1}});
}

}  // namespace

Values convert_transposed_convolution(Builder& builder, const Node& node) {
  if (!node.is("ConvTranspose") || !node.input(1)->constant || !pattern::is_fusable(node.outputs[0]))
    return {};
  const Attributes& attributes = node.attributes;
  const Term weight(builder, node.input(1));
  const int rank = weight->rank();
  if (rank < 3 || rank > 4 || node.input(0)->rank() != rank || weight->constant.size() == 0) return {};

  const size_t count = rank - 2;
  const Integers ones(count, 1);
  const Integers strides = attributes.integers("strides", ones);
  const Integers pads = attributes.integers("pads", Integers(2 * count));
  const Integers extra = attributes.integers("output_padding", Integers(count));
  if (attributes.integer("group", 1) != 1 || attributes.integers("dilations", ones) != ones ||
      attributes.has("output_shape") || attributes.string("auto_pad", "NOTSET") != "NOTSET") {
    return {};
  }
  Integers reach;
  for (size_t axis = 0; axis < count; ++axis) {
    const int64_t taps = weight.size(static_cast<int>(axis) + 2);
    if (taps % strides[axis] != 0 || extra[axis] > pads[count + axis]) return {};
    reach.push_back(taps / strides[axis] - 1);
  }
  for (size_t axis = 0; axis < count; ++axis) reach.push_back(reach[axis]);

  const Term bias(builder, node.input(2));
  const Term phases =
      weight.with(pattern::transpose(builder, node.input(0), to_channels_last(rank)))
          .op("doppio.Conv",
              {phase_weights(weight, strides),
               bias != nullptr ? bias.op("Tile", {bias.integers({element_count(strides)})}) : bias},
              {{"pads", reach}});
  Term result = interleave(builder, phases, strides, weight.size(1));
  for (size_t axis = 0; axis < count; ++axis) {
    const int64_t trimmed = pads[count + axis] - extra[axis];
    if (pads[axis] + trimmed > 0)
      result = result.slice(static_cast<int64_t>(axis) + 1, pads[axis], trimmed > 0 ? -trimmed : INT64_MAX);
  }
  return {result.transpose(to_channels_first(rank))};
}

}  // namespace doppio::fusions
