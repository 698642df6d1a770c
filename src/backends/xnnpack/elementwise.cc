#include "backends/xnnpack/elementwise.h"

namespace doppio::xnnpack {

using Kind = Activation::Kind;

bool is_definable(const Activation& activation) {
  if (activation.kind == Kind::kClip) return activation.alpha < activation.beta;
  return activation.kind == Kind::kNone || activation.kind == Kind::kHardSwish ||
         activation.kind == Kind::kSigmoid;
}

#ifdef DOPPIO_XNNPACK_HAS_GENERIC_OPERATORS

xnn_status define_activation(xnn_subgraph_t subgraph, const Activation& activation, uint32_t input,
                             uint32_t result) {
  xnn_unary_params parameters = {};
  parameters.clamp = {activation.alpha, activation.beta};
  xnn_unary_operator type = xnn_unary_clamp;
  if (activation.kind == Kind::kHardSwish) type = xnn_unary_hardswish;
  if (activation.kind == Kind::kSigmoid) type = xnn_unary_sigmoid;
  return xnn_define_unary(subgraph, type, type == xnn_unary_clamp ? &parameters : nullptr, input, result, 0);
}

xnn_status define_arithmetic(xnn_subgraph_t subgraph, Arithmetic arithmetic, Bounds bounds, uint32_t left,
                             uint32_t right, uint32_t result) {
  constexpr xnn_binary_operator kTypes[] = {xnn_binary_add, xnn_binary_subtract, xnn_binary_multiply};
  const xnn_binary_params parameters = {bounds.low, bounds.high};
  return xnn_define_binary(subgraph, kTypes[static_cast<int>(arithmetic)], &parameters, left, right, result,
                           0);
}

#else

xnn_status define_activation(xnn_subgraph_t subgraph, const Activation& activation, uint32_t input,
                             uint32_t result) {
  if (activation.kind == Kind::kHardSwish) return xnn_define_hardswish(subgraph, input, result, 0);
  if (activation.kind == Kind::kSigmoid) return xnn_define_sigmoid(subgraph, input, result, 0);
  return xnn_define_clamp(subgraph, activation.alpha, activation.beta, input, result, 0);
}

xnn_status define_arithmetic(xnn_subgraph_t subgraph, Arithmetic arithmetic, Bounds bounds, uint32_t left,
                             uint32_t right, uint32_t result) {
  constexpr decltype(&xnn_define_add2) kFunctions[] = {xnn_define_add2, xnn_define_subtract,
                                                       xnn_define_multiply2};
  return kFunctions[static_cast<int>(arithmetic)](subgraph, bounds.low, bounds.high, left, right, result, 0);
}

#endif

}  // namespace doppio::xnnpack
