#include "backends/cpu/tuned/tuned.h"

#include "backends/cpu/tuned/bfloat16.h"
#include "backends/cpu/tuned/language.h"
#include "backends/cpu/tuned/quantization.h"
#include "backends/cpu/tuned/training.h"
#include "backends/cpu/widen.h"

namespace doppio::cpu {
namespace tuned {

kernels::Activation to_kernel(const Activation& activation) {
  static_assert(static_cast<int>(Activation::Kind::kGeluTanh) == kernels::Activation::kGeluTanh);
  return {static_cast<kernels::Activation::Kind>(activation.kind), activation.alpha, activation.beta};
}

namespace {

struct Entry {
  std::string_view op;
  Kernel (*bind)(const Binding&);

  // What the planner may have rounded, as Kernel has it.
  bool can_round_output = false;
  unsigned rounded = 0;
};

constexpr Entry kEntries[] = {
    {"Add", bind_binary},
    {"CausalConvWithState", bind_causal_conv},
    {"Clip", bind_activation},
    {"Cos", bind_unary},
    {"Div", bind_binary},
    {"Erf", bind_unary},
    {"Exp", bind_unary},
    {"Gelu", bind_activation},
    {"HardSigmoid", bind_activation},
    {"HardSwish", bind_activation},
    {"LayerNormalization", bind_norm, true},
    {"LeakyRelu", bind_activation},
    {"Log", bind_unary},
    {"MatMul", bind_matmul},
    {"Mul", bind_binary},
    {"Pow", bind_power},
    {"RMSNormalization", bind_norm, true},
    {"ReduceMax", bind_reduction},
    {"ReduceMean", bind_reduction},
    {"ReduceSum", bind_reduction},
    {"Relu", bind_activation},
    {"Sigmoid", bind_activation},
    {"Sin", bind_unary},
    {"Softmax", bind_softmax},
    {"Sqrt", bind_unary},
    {"Sub", bind_binary},
    {"Swish", bind_activation},
    {"Tanh", bind_activation},
    {"Transpose", bind_transpose},
    {"doppio.Accumulate", bind_accumulate},
    {"doppio.ActivationGradient", bind_activation_gradient},
    {"doppio.AdamW", bind_optimizer},
    {"doppio.Attention", bind_attention},
    {"doppio.AveragePool", bind_pool},
    {"doppio.BatchNorm", bind_batch_norm},
    {"doppio.BatchNormGradient", bind_batch_norm_gradient},
    {"doppio.Conv", bind_conv},
    {"doppio.ConvWeightGradient", bind_conv_weight_gradient},
    {"doppio.GatedHalves", bind_gated_halves},
    {"doppio.GroupNormalization", bind_group_norm},
    {"doppio.Linear", bind_linear},
    {"doppio.LinearRecurrence", bind_linear_recurrence},
    {"doppio.MaxPoolGradient", bind_max_pool_gradient},
    {"doppio.Moments", bind_moments},
    {"doppio.NormGradient", bind_norm_gradient},
    {"doppio.PointwiseConv", bind_pointwise_conv},
    {"doppio.Recurrence", bind_recurrence},
    {"doppio.Sgd", bind_optimizer},
    {"doppio.SoftmaxGradient", bind_softmax_gradient},
    {"doppio.Unfold", bind_unfold},
};

constexpr Entry kBfloat16Entries[] = {
    {"MatMul", bfloat16::bind_matmul},
    {"doppio.Attention", bfloat16::bind_attention, true},
    {"doppio.Conv", bfloat16::bind_conv, true, inputs_at(0)},
    {"doppio.Linear", bfloat16::bind_linear, true, inputs_at(0)},
    {"doppio.PointwiseConv", bfloat16::bind_pointwise_conv, true},
};

bool has_float_data(const Binding& binding, const Entry& entry) {
  const auto is_float = [](const Operand& operand, bool may_be_rounded) {
    return operand.dtype == DType::kFloat32 || (may_be_rounded && operand.dtype == DType::kBfloat16);
  };
  for (size_t index = 0; index < binding.inputs().size(); ++index) {
    if (!binding.has(index) || contains(binding.node().schema->shape_inputs, index)) continue;
    if (!is_float(binding.input(index), contains(entry.rounded, index)) || binding.input(index).size() == 0)
      return false;
  }
  return is_float(binding.output(), entry.can_round_output);
}

Kernel bind_float16_cast(const Binding& binding) {
  const DType from = binding.input(0).dtype;
  const DType to = binding.output().dtype;
  if (std::min(from, to) != DType::kFloat32 || std::max(from, to) != DType::kFloat16) return {};
  return {"cast_float16", [from, to, count = binding.output().size()](const Frame& frame) {
            convert_in_parallel(frame.threads, frame.input(0), from, frame.output(), to, count);
          }};
}

// These check their operands' types themselves.
constexpr Entry kMixedEntries[] = {
    {"Cast", bind_float16_cast},
    {"DequantizeLinear", bind_dequantize},
    {"DynamicQuantizeLinear", bind_dynamic_quantize},
    {"Gather", bind_last_axis_gather},
    {"GatherElements", bind_last_axis_gather},
    {"QuantizeLinear", bind_quantize},
    {"com.microsoft.GroupQueryAttention", bind_group_query},
    {"doppio.BlockRows", bind_block_rows},
    {"doppio.CrossEntropy", bind_cross_entropy},
    {"doppio.CrossEntropyGradient", bind_cross_entropy_gradient},
    {"doppio.Forest", bind_forest},
    {"doppio.GatedRecurrence", bind_gated_recurrence},
    {"doppio.TttLinear", bind_ttt_linear},
    {"doppio.BitTtt", bind_bit_ttt},
    {"doppio.MaxPool", bind_pool},
    {"doppio.PagedAttention", bind_paged_attention},
    {"doppio.QuantizedAdd", bind_quantized_add},
    {"doppio.QuantizedConv", bind_quantized_conv},
    {"doppio.QuantizedLinear", bind_quantized_linear},
    {"doppio.Resample", bind_resample},
    {"doppio.Sample", bind_sample},
    {"doppio.ShortConvolution", bind_short_convolution},
};

}  // namespace
}  // namespace tuned

Kernel bind_tuned(const Binding& binding, Precision precision) {
  for (const tuned::Entry& entry : tuned::kBfloat16Entries) {
    if (precision != Precision::kBf16 || !binding.node().is(entry.op) ||
        !tuned::has_float_data(binding, entry))
      continue;
    if (Kernel kernel = entry.bind(binding)) return kernel;
  }
  // A product with block weights takes its activations in 8 bits, unless fp32 was asked for.
  const bool may_round = precision != Precision::kFp32;
  if (binding.node().is("doppio.BlockLinear")) return tuned::bind_block_linear(binding, precision);
  if (binding.node().is("doppio.GroupedLinear") || binding.node().is("GroupedMatMul"))
    return tuned::bind_grouped_linear(binding, may_round);
  if (binding.node().is("doppio.GroupedNBits")) return tuned::bind_grouped_n_bits(binding, may_round);
  if (binding.node().is("doppio.Experts")) return tuned::bind_experts(binding, may_round);
  if (binding.node().is("com.microsoft.MatMulNBits")) return tuned::bind_n_bits(binding, may_round);
  for (const tuned::Entry& entry : tuned::kMixedEntries) {
    if (binding.node().is(entry.op)) return entry.bind(binding);
  }
  for (const tuned::Entry& entry : tuned::kEntries) {
    if (binding.node().is(entry.op))
      return tuned::has_float_data(binding, entry) ? entry.bind(binding) : Kernel();
  }
  return {};
}

}  // namespace doppio::cpu
