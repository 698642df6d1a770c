#include "backends/gpu/image_channels.h"

namespace doppio::gpu {

using operators::Term;

constexpr int64_t kImageChannels = 3;

bool reads_images(const Node& node, size_t input) {
  return node.input(input)->dim(-1).is(kImageChannels) && node.attributes.integer("group", 1) == 1;
}

Term padded(const Term& value, int64_t axis) {
  return value.op("Pad", {value.integers({0, 1}), nullptr, value.integers({axis})});
}

Values pad_image_channels(Builder& builder, const Node& node) {
  const operators::Terms in(builder, node);
  if (node.is("doppio.ConvWeightGradient") && reads_images(node, 1))
    return {in[0].op(node.op(), {padded(in[1], -1)}, node.attributes).slice(-1, 0, kImageChannels)};
  if (!node.is("doppio.Conv") || !in[1]->constant || !reads_images(node, 0)) return {};
  Values inputs = node.inputs;
  inputs[0] = padded(in[0], -1);
  inputs[1] = padded(in[1], 1);
  return {builder.op(node.op(), inputs, node.attributes)};
}

}  // namespace doppio::gpu
