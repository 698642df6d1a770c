#include "backends/vulkan/epilogue.h"

#include "graph/operators/fused.h"

namespace doppio::vulkan {

std::optional<Epilogue> Epilogue::of(const Binding& binding, int64_t count) {
  const Operand& output = binding.output();
  if (!is_shader_float(output.dtype) || !binding.is_all(output.dtype) || output.size() != count ||
      (binding.has(fused::kResidual) && binding.input(fused::kResidual).size() != count))
    return std::nullopt;
  const bool is_transposed = binding.node().is("doppio.Conv") || binding.attributes().flag("transposed");
  Epilogue epilogue = {Pointer::output(), binding.input(fused::kWeight).shape[is_transposed ? 0 : 1],
                       output.dtype};
  epilogue.bias = Pointer::input(binding, fused::kBias);
  epilogue.residual = Pointer::input(binding, fused::kResidual);
  epilogue.activation = Activation::read(binding.attributes());
  return epilogue;
}

Epilogue Epilogue::from_column(int64_t first) const {
  Epilogue rest = *this;
  for (Pointer* pointer : {&rest.result, &rest.bias, &rest.residual})
    pointer->offset += first * static_cast<int64_t>(element_size(dtype));
  return rest;
}

int Epilogue::unit(int64_t columns) const {
  return unit_for(columns | pitch | result.offset / static_cast<int64_t>(element_size(dtype)));
}

void Epilogue::pass(Shader& shader, int64_t columns, int result_unit) const {
  shader.define("RESULT_TYPE", dtype)
      .define("RESULT_UNIT", result_unit)
      .define("ACTIVATION", static_cast<int>(activation.kind))
      .define("IS_SQUARED", is_squared)
      .define("IS_GATED", is_gated)
      .define("RESIDUAL_IS_LAST", is_residual_last)
      .define("HAS_LIMITS", limits.has_value())
      .pointer("result", result)
      .pointer("group_scales", group_scales)
      .pointer("bias", bias)
      .pointer("residual", residual)
      .number("columns", columns)
      .number("result_pitch", pitch)
      .real("scale", scale)
      .real("alpha", activation.alpha)
      .real("beta", activation.beta);
  if (limits) shader.real("low", limits->low).real("high", limits->high).real("shift", limits->shift);
}

}  // namespace doppio::vulkan
