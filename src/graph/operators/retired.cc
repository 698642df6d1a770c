// Operators that ONNX has withdrawn, or has since taken over from ONNX Runtime, and that old files still
// have.
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

Values expand_affine(Builder& builder, const Node& node) {
  return {Term(builder, node.input(0)) * node.attributes.real("alpha", 1) + node.attributes.real("beta", 0)};
}

Values expand_scale(Builder& builder, const Node& node) {
  return {Term(builder, node.input(0)) * node.attributes.real("scale", 1)};
}

Values expand_image_scaler(Builder& builder, const Node& node) {
  const Term scaled = Term(builder, expand_scale(builder, node)[0]);
  const Attribute::Floats bias = node.attributes.reals("bias");
  if (bias.empty()) return {scaled};
  return {scaled + scaled.constant(Tensor::from(bias, {std::ssize(bias), 1, 1})).cast_like(scaled)};
}

// alpha f(beta x).
Values expand_scaled_function(Builder& builder, const Node& node) {
  const Term x = Term(builder, node.input(0)) * node.attributes.real("beta", 1);
  return {x.op(node.is("ScaledTanh") ? "Tanh" : "Softplus") * node.attributes.real("alpha", 1)};
}

// The border is left, top, right and bottom; a "scale" is the height and width in place of the last two.
Values expand_crop(Builder& builder, const Node& node) {
  const Integers& border = node.attributes.integers("border");
  const Integers size = node.attributes.integers("scale", {});
  if (border.size() != 4 || std::ranges::min(border) < 0 || (!size.empty() && size.size() != 2))
    reject("it needs four borders that are not negative, and a scale of two sizes or none");
  const Term x(builder, node.input(0));
  const auto end = [&](int axis, int64_t start, int64_t margin) {
    return size.empty() ? x.dimension(2 + axis) - x.integer(margin)
                        : x.integers({checked_add(start, size[axis])});
  };
  return {x.op("Slice",
               {x.integers({border[1], border[0]}),
                end(0, border[1], border[3]).concat(end(1, border[0], border[2]), 0), x.integers({2, 3})})};
}

Values expand_dynamic_slice(Builder& builder, const Node& node) { return {builder.op("Slice", node.inputs)}; }

Values expand_copy(Builder& builder, const Node& node) { return {builder.op("Identity", node.inputs)}; }

Values expand_expand_dims(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  return {in[0].op("Unsqueeze", {in[1].cast(DType::kInt64).reshape({1})})};
}

Values expand_contrib_range(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  return {
      in[0].reshape({}).op("Range", {in[1].reshape({}), in.has(2) ? in[2].reshape({}) : in[0].scalar(1)})};
}

constexpr Schema kRetiredSchemas[] = {
    {.name = "Affine", .expand = expand_affine},
    {.name = "Crop", .expand = expand_crop},
    {.name = "DynamicSlice", .inputs = {3, 4}, .expand = expand_dynamic_slice},
    {.name = "ImageScaler", .expand = expand_image_scaler},
    {.name = "MemcpyFromHost", .expand = expand_copy},
    {.name = "MemcpyToHost", .expand = expand_copy},
    {.name = "ParametricSoftplus", .expand = expand_scaled_function},
    {.name = "Scale", .expand = expand_scale},
    {.name = "ScaledTanh", .expand = expand_scaled_function},
    {.name = "com.microsoft.ExpandDims", .inputs = {2}, .expand = expand_expand_dims},
    {.name = "com.microsoft.GatherND", .inputs = {2}, .expand = expand_to_default_domain},
    {.name = "com.microsoft.GridSample", .inputs = {2}, .expand = expand_to_default_domain},
    {.name = "com.microsoft.Range", .inputs = {2, 3}, .expand = expand_contrib_range},
    {.name = "com.microsoft.Trilu", .inputs = {1, 2}, .expand = expand_to_default_domain},
};

}  // namespace

Family retired() { return kRetiredSchemas; }

}  // namespace doppio::operators
