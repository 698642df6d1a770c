// A product's epilogue is activation(product + bias + residual). Each rule absorbs one more operator, as
// long as the order stays that.
#include <cmath>

#include "graph/activation.h"
#include "graph/operators/fused.h"
#include "graph/passes/pattern.h"

namespace doppio {
namespace {

using namespace pattern;

// With fewer, a depthwise kernel leaves most of a vector empty.
constexpr int64_t kLeastChannels = 8;

// A product that has no activation yet, and no other reader.
const Node* open_product(const Value* value) {
  const Node* product = made_only_for_this(value, "doppio.Linear");
  if (product == nullptr) product = made_only_for_this(value, "doppio.Conv");
  return product != nullptr && Activation::read(product->attributes).kind == Activation::Kind::kNone
             ? product
             : nullptr;
}

Dim channels_of(const Node& product) {
  const bool is_first = product.is("doppio.Conv") || product.attributes.flag("transposed");
  return product.input(fused::kWeight)->dim(is_first ? 0 : 1);
}

Values all_inputs(const Node& product) {
  return {product.input(0), product.input(fused::kWeight), product.input(fused::kBias),
          product.input(fused::kResidual)};
}

bool is_finite_constant(const Value* value) {
  return value->constant &&
         std::ranges::all_of(value->constant.to_floats(), [](float number) { return std::isfinite(number); });
}

Values absorb_addend(Builder& builder, const Node& node) {
  for (size_t side = 0; node.is("Add") && side < 2; ++side) {
    const Node* product = open_product(node.input(side));
    Value* addend = node.input(1 - side);
    if (product == nullptr || product->input(fused::kResidual) != nullptr ||
        addend->dtype != node.input(side)->dtype)
      continue;

    Values inputs = all_inputs(*product);
    if (Value* bias = per_channel(builder, addend, node.input(side), channels_of(*product))) {
      inputs[fused::kBias] =
          inputs[fused::kBias] != nullptr ? builder.op("Add", {inputs[fused::kBias], bias}) : bias;
    } else {
      inputs[fused::kResidual] = addend;
    }
    return {builder.op(product->op(), inputs, product->attributes)};
  }
  return {};
}

// Scaling the weights costs a copy of them, which pays for a convolution's batch norm but not for the much
// larger matrices of a transformer.
Values absorb_scale(Builder& builder, const Node& node) {
  for (size_t side = 0; node.is("Mul") && side < 2; ++side) {
    const Node* product = open_product(node.input(side));
    if (product == nullptr || !product->is("doppio.Conv") || product->input(fused::kResidual) != nullptr ||
        !product->input(fused::kWeight)->constant || node.outputs[0]->dtype != DType::kFloat32) {
      continue;
    }
    Value* scale = per_channel(builder, node.input(1 - side), node.input(side), channels_of(*product));
    if (scale == nullptr || !is_finite_constant(scale)) continue;

    Values inputs = all_inputs(*product);
    Shape column(inputs[fused::kWeight]->rank(), 1);
    column[0] = scale->constant.size();
    inputs[fused::kWeight] = builder.op("Mul", {inputs[fused::kWeight], builder.reshape(scale, column)});
    if (inputs[fused::kBias] != nullptr)
      inputs[fused::kBias] = builder.op("Mul", {inputs[fused::kBias], scale});
    return {builder.op(product->op(), inputs, product->attributes)};
  }
  return {};
}

Values absorb_activation(Builder& builder, const Node& node) {
  const Node* reshape = made_only_for_this(node.input(0), "Reshape");
  const Node* product = open_product((reshape != nullptr ? *reshape : node).input(0));
  const std::optional<Activation> activation = product != nullptr ? Activation::of(node) : std::nullopt;
  if (!activation || node.outputs[0]->rank() != node.input(0)->rank()) return {};

  Attributes attributes = product->attributes;
  activation->write(attributes);
  Value* result = builder.op(product->op(), product->inputs, attributes);
  return {reshape != nullptr ? builder.op("Reshape", {result, reshape->input(1)}, reshape->attributes)
                             : result};
}

Values scale_and_shift_as_convolution(Builder& builder, const Node& node) {
  const Node* product = node.is("Add") ? made_only_for_this(node.input(0), "Mul") : nullptr;
  Value* image = product != nullptr ? product->input(0) : nullptr;
  if (image == nullptr || image->rank() != 4 || image->dtype != DType::kFloat32 ||
      !product->input(1)->constant)
    return {};
  const Dim channels = image->dim(-1);
  Value* scale = per_channel(builder, product->input(1), image, channels);
  Value* shift = per_channel(builder, node.input(1), image, channels);
  if (scale == nullptr || shift == nullptr || channels.value() < kLeastChannels ||
      product->input(1)->scalar())
    return {};
  return {builder.op("doppio.Conv", {image, builder.reshape(scale, {channels.value(), 1, 1, 1}), shift},
                     {{"group", channels.value()}})};
}

// A group norm's own scale and bias, and then its activation.
Values absorb_into_group_norm(Builder& builder, const Node& node) {
  const bool is_affine = node.is("Mul") || node.is("Add");
  for (size_t side = 0; side < (is_affine ? 2 : 1); ++side) {
    const Node* norm = made_only_for_this(node.input(side), "doppio.GroupNormalization");
    if (norm == nullptr || Activation::read(norm->attributes).kind != Activation::Kind::kNone ||
        node.outputs[0]->rank() != node.input(side)->rank())
      continue;
    Values inputs = norm->inputs;
    Attributes attributes = norm->attributes;
    if (is_affine) {
      Value* operand = per_channel(builder, node.input(1 - side), node.input(side), inputs[1]->dim(0));
      if (operand == nullptr || !is_finite_constant(operand)) continue;
      if (node.is("Mul")) inputs[1] = builder.op("Mul", {inputs[1], operand});
      inputs[2] = builder.op(node.op(), {inputs[2], operand});
    } else if (const std::optional<Activation> activation = Activation::of(node)) {
      activation->write(attributes);
    } else {
      continue;
    }
    return {builder.op(norm->op(), inputs, attributes)};
  }
  return {};
}

}  // namespace

void fuse_scales_and_shifts(Graph& graph, const Folding& folding) {
  const Rule rules[] = {absorb_into_group_norm, scale_and_shift_as_convolution, absorb_activation};
  rewrite(graph, folding, rules);
}

void fuse_epilogues(Graph& graph, const Folding& folding) {
  const Rule rules[] = {absorb_addend, absorb_scale, absorb_activation};
  rewrite(graph, folding, rules);
}

}  // namespace doppio
