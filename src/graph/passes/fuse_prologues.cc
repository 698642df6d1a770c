// For the CPU, which generates no kernels of its own: what comes before a 1x1 convolution need not be written
// out.
#include "graph/activation.h"
#include "graph/operators/fused.h"
#include "graph/passes/pattern.h"

namespace doppio {
namespace {

using namespace pattern;

bool is_pointwise(const Node& node) {
  if (!node.is("doppio.Conv") || node.outputs[0]->dtype != DType::kFloat32) return false;
  const Value* weight = node.input(fused::kWeight);
  const auto is_all = [&](const char* name, int64_t wanted) {
    const Integers values = node.attributes.integers(name, {});
    return std::count(values.begin(), values.end(), wanted) == std::ssize(values);
  };
  return weight->constant && weight->rank() == 4 && weight->dim(2).is(1) && weight->dim(3).is(1) &&
         node.attributes.integer("group", 1) == 1 && is_all("strides", 1) && is_all("pads", 0);
}

// Whether it has one number for each channel, perhaps of each image.
bool is_for_channels(const Value* value, Dim channels) {
  if (value->rank() < 1 || value->rank() > 4 || value->dim(-1) != channels) return false;
  return (value->rank() < 2 || value->dim(-2).is(1)) && (value->rank() < 3 || value->dim(-3).is(1));
}

// Splits `value` into an image and what `op` combines with each of its channels. Otherwise the second is
// null.
std::pair<Value*, Value*> peel(Value* value, std::string_view op, Dim channels) {
  const Node* node = made_only_for_this(value, op);
  for (size_t side = 0; node != nullptr && side < 2; ++side) {
    Value* image = node->input(side);
    if (image->rank() == 4 && image->dim(-1) == channels && is_for_channels(node->input(1 - side), channels))
      return {image, node->input(1 - side)};
  }
  return {value, nullptr};
}

Values absorb_prologue(Builder& builder, const Node& node) {
  if (!is_pointwise(node)) return {};
  const Dim channels = node.input(fused::kWeight)->dim(1);
  const Node* rectifier = made_only_for_this(node.input(0), "Relu");
  const auto [scaled, shift] =
      peel(rectifier != nullptr ? rectifier->input(0) : node.input(0), "Add", channels);
  const auto [joined, scale] = peel(scaled, "Mul", channels);
  const Node* concat = made_only_for_this(joined, "Concat");
  const bool joins =
      concat != nullptr && joined->rank() == 4 && normalize_axis(concat->attributes.integer("axis"), 4) == 3;
  // A group norm takes its own scale and shift for nothing.
  if ((!joins && scale == nullptr) || made_by(joined, "doppio.GroupNormalization") != nullptr) return {};

  Values inputs = {joins ? concat->input(0) : joined,
                   node.input(fused::kWeight),
                   node.input(fused::kBias),
                   node.input(fused::kResidual),
                   scale,
                   shift};
  if (joins) inputs.insert(inputs.end(), concat->inputs.begin() + 1, concat->inputs.end());
  Attributes attributes = {{"rectifies", rectifier != nullptr ? 1 : 0}};
  Activation::read(node.attributes).write(attributes);
  return {builder.op("doppio.PointwiseConv", inputs, attributes)};
}

}  // namespace

void fuse_prologues(Graph& graph, const Folding& folding) {
  const Rule rules[] = {absorb_prologue};
  rewrite(graph, folding, rules);
}

}  // namespace doppio
