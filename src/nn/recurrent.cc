#include "nn/recurrent.h"

#include "nn/activation.h"
#include "nn/linear.h"
#include "nn/norm.h"

namespace doppio::nn {
namespace {

// Every head's beta, then every head's step. Files have them in two matrices, in one, or in one by group.
Term delta_gates(const Scope& layer, const Term& x, const GatedRecurrence& sizes) {
  if ((layer / "ssm_beta_alpha").has()) return linear(layer / "ssm_beta_alpha", x, 2 * sizes.heads);
  if (!(layer / "ssm_ba").has())
    return linear(layer / "ssm_beta", x, sizes.heads).concat(linear(layer / "ssm_alpha", x, sizes.heads), 1);
  return linear(layer / "ssm_ba", x, 2 * sizes.heads)
      .reshape_keeping({0, sizes.groups, 2, sizes.heads / sizes.groups})
      .transpose({0, 2, 1, 3})
      .reshape_keeping({0, 2 * sizes.heads});
}

}  // namespace

Term gated_delta_net(Step& step, const Scope& layer, const Term& x, const Recurrent& recurrent) {
  const GatedRecurrence& sizes = recurrent.sizes;
  const int64_t inner = sizes.heads * sizes.value_depth;
  const std::vector<Term> parts =
      (layer / "attn_qkv_gate").has()
          ? linears(layer / "attn_qkv_gate", x, {sizes.width(), inner})
          : std::vector{linear(layer / "attn_qkv", x, sizes.width()), linear(layer / "attn_gate", x, inner)};
  const Term gate = activate(parts[1], recurrent.gate_activation);
  const Term gates = delta_gates(layer, x, sizes);
  const Term mixed = step.convolve(layer / "ssm_conv1d", parts[0], recurrent.taps, true);
  const Term heads = step.recur(
      layer, mixed, sizes,
      {gates, layer.parameter("ssm_a", {sizes.heads}), layer.parameter("ssm_dt.bias", {sizes.heads})});
  const Term normalized = head_norm(layer / "ssm_norm", heads, sizes.value_depth, recurrent.epsilon);
  return linear(layer / "ssm_out", normalized * gate, x->dim(1).value());
}

Term mamba2(Step& step, const Scope& layer, const Term& x, const Recurrent& recurrent) {
  const GatedRecurrence& sizes = recurrent.sizes;
  const int64_t inner = sizes.heads * sizes.value_depth;
  const Shape groups = {sizes.groups, inner / sizes.groups};
  const auto per_head = [&](const char* name) {
    return layer.parameter(name, {sizes.heads, 1}).reshape({sizes.heads});
  };
  const std::vector<Term> parts = linears(layer / "ssm_in", x, {inner, sizes.width(), sizes.heads});
  const Term gate = activate(parts[0], "silu");
  const Term mixed = step.convolve(layer / "ssm_conv1d", parts[1], recurrent.taps, true);
  const Term heads = step.recur(
      layer, mixed, sizes,
      {parts[2], per_head("ssm_a"), layer.parameter("ssm_dt.bias", {sizes.heads}), per_head("ssm_d")});

  const Term ones = x.constant(Tensor::from(std::vector<float>(groups[1], 1)));
  const Term normalized = (heads * gate).op("doppio.HeadNorm", {ones}, {{"epsilon", recurrent.epsilon}});
  return linear(layer / "ssm_out", normalized * layer.parameter("ssm_norm.weight", groups).reshape({inner}),
                x->dim(1).value());
}

Term gated_convolution(Step& step, const Scope& module, const Term& x, int64_t taps) {
  const int64_t width = x->dim(1).value();
  const std::vector<Term> parts = linears(module / "in_proj", x, {width, width, width});
  return linear(module / "out_proj",
                parts[1] * step.convolve(module / "conv", parts[0] * parts[2], taps, false), width);
}

}  // namespace doppio::nn
