#include "nn/norm.h"

namespace doppio::nn {
namespace {

Term gain_of(const Scope& module, int64_t size) { return module.parameter("weight", {size}, {.offset = 1}); }

}  // namespace

Term layer_norm(const Scope& module, const Term& x, float epsilon) {
  const int64_t size = x->dim(-1).value();
  return x.op("LayerNormalization", {gain_of(module, size), module.bias(size)}, {{"epsilon", epsilon}});
}

Term rms_norm(const Scope& module, const Term& x, float epsilon) {
  return x.op("RMSNormalization", {gain_of(module, x->dim(-1).value())}, {{"epsilon", epsilon}});
}

Term head_norm(const Scope& module, const Term& x, int64_t depth, float epsilon) {
  return x.op("doppio.HeadNorm", {gain_of(module, depth)}, {{"epsilon", epsilon}});
}

Term bare_norm(const Term& x, int64_t depth, float epsilon) {
  const Term ones = x.constant(Tensor::from(std::vector<float>(depth, 1)));
  return x.op("doppio.HeadNorm", {ones}, {{"epsilon", epsilon}});
}

Term batch_norm(const Scope& module, const Term& x, float epsilon, float momentum) {
  const int64_t size = x->dim(1).value();
  // PyTorch's momentum is the new moments' share, and ONNX's the old ones'.
  return x.op(
      "BatchNormalization",
      {gain_of(module, size), module.parameter("bias", {size}), module.parameter("running_mean", {size}),
       module.parameter("running_var", {size}, {.offset = 1})},
      {{"epsilon", epsilon}, {"momentum", 1 - momentum}});
}

}  // namespace doppio::nn
