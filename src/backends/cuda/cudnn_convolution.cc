// Convolution through cuDNN. The graph is
//
//   convolution [-> add the residual] [-> add the bias] [-> ReLU]
//
// if a precompiled engine takes it, and otherwise the convolution alone, followed by our own kernel.
// Training has the bare convolution, and its two gradients.
#include <utility>

#include "backends/cuda/convolution.h"
#include "backends/cuda/cudnn.h"
#include "backends/cuda/training.h"

namespace doppio::cuda {
namespace {

using cudnn::Descriptor;

enum : cudnn::Uid { kInput = 1, kWeight, kOutput, kBias, kResidual };

// cuDNN names the axes in channels-first order, whatever their strides.
Integers channels_last_strides(const Shape& shape) {
  return {shape[1] * shape[2] * shape[3], 1, shape[1] * shape[3], shape[1]};
}

Descriptor describe_window(const WindowAxis& height, const WindowAxis& width) {
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{2})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {height.pad_begin, width.pad_begin})
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {height.pad_end, width.pad_end})
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {height.dilation, width.dilation})
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {height.stride, width.stride})
      .finish();
}

// One of the three ways to compute a tensor of a convolution from the other two.
struct Direction {
  std::string_view op;
  cudnnBackendDescriptorType_t descriptor;
  // In the order input, weight, output.
  std::array<cudnnBackendAttributeName_t, 3> attributes;
  std::array<size_t, 3> operands;  // The node's inputs, and then its output.
  cudnnBackendAttributeName_t window;
  cudnnBackendAttributeName_t alpha;
  cudnnBackendAttributeName_t beta;
};

#define DOPPIO_DIRECTION(way, x, w, y, ...)                                                    \
  {CUDNN_ATTR_OPERATION_CONVOLUTION_##way##_##x, CUDNN_ATTR_OPERATION_CONVOLUTION_##way##_##w, \
   CUDNN_ATTR_OPERATION_CONVOLUTION_##way##_##y},                                              \
      {__VA_ARGS__}, CUDNN_ATTR_OPERATION_CONVOLUTION_##way##_CONV_DESC,                       \
      CUDNN_ATTR_OPERATION_CONVOLUTION_##way##_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_##way##_BETA

constexpr Direction kDirections[] = {
    {"doppio.BareConv", CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     DOPPIO_DIRECTION(FORWARD, X, W, Y, 0, 1, 2)},
    {"doppio.ConvInputGradient", CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     DOPPIO_DIRECTION(BWD_DATA, DX, W, DY, 2, 1, 0)},
    {"doppio.ConvWeightGradient", CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     DOPPIO_DIRECTION(BWD_FILTER, X, DW, DY, 1, 2, 0)},
};

Descriptor stored(const Convolution& convolution, cudnn::Uid uid, const Shape& shape) {
  return cudnn::Graph::stored(uid, convolution.dtype, shape, channels_last_strides(shape));
}

Shape output_shape(const Convolution& convolution) {
  return {convolution.images, convolution.outputs(), convolution.height.output.value,
          convolution.width.output.value};
}

Descriptor describe_operation(const Direction& direction, const Convolution& convolution,
                              const Descriptor& output) {
  const WindowAxis& height = convolution.height;
  const WindowAxis& width = convolution.width;
  return Descriptor(direction.descriptor)
      .refer(direction.attributes[0],
             {stored(convolution, kInput,
                     {convolution.images, convolution.inputs(), height.input, width.input})})
      .refer(direction.attributes[1],
             {stored(convolution, kWeight,
                     {convolution.outputs(), convolution.group_inputs, height.kernel, width.kernel})})
      .refer(direction.attributes[2], {output})
      .refer(direction.window, {describe_window(height, width)})
      .set(direction.alpha, CUDNN_TYPE_FLOAT, 1.0F)
      .set(direction.beta, CUDNN_TYPE_FLOAT, 0.0F)
      .finish();
}

void describe_graph(cudnn::Graph& graph, const Direction& direction, const Convolution& convolution,
                    const Epilogue& epilogue) {
  const Shape output = output_shape(convolution);
  int remaining = int{epilogue.has_residual} + int{epilogue.has_bias} + int{epilogue.is_relu()};
  const auto next_result = [&] {
    return remaining-- == 0 ? stored(convolution, kOutput, output)
                            : graph.passing(output, channels_last_strides(output));
  };

  Descriptor sum = next_result();
  graph.add(describe_operation(direction, convolution, sum));
  if (epilogue.has_residual)
    sum = graph.pointwise(CUDNN_POINTWISE_ADD, {sum, stored(convolution, kResidual, output)}, next_result());
  if (epilogue.has_bias)
    sum = graph.pointwise(CUDNN_POINTWISE_ADD,
                          {sum, stored(convolution, kBias, {1, convolution.outputs(), 1, 1})}, next_result());
  if (epilogue.is_relu()) graph.pointwise(CUDNN_POINTWISE_RELU_FWD, {sum}, next_result());
}

std::shared_ptr<const cudnn::Plan> find_plan(const Target& target, const Binding& binding,
                                             const Convolution& convolution, const Epilogue& fused,
                                             int suggestion, const Direction& direction = kDirections[0]) {
  std::string key = text("{} {} {} {} {} {} {} {} {}", direction.op, name_of(convolution.dtype),
                         convolution.images, convolution.groups, convolution.group_inputs,
                         convolution.group_outputs, fused.has_bias, fused.has_residual, fused.is_relu());
  for (const WindowAxis& axis : {convolution.height, convolution.width}) {
    key += describe(Shape{axis.input, axis.kernel, axis.stride, axis.dilation, axis.pad_begin, axis.pad_end});
  }
  return cudnn::Plan::find(
      target, binding.tuning(), key,
      {suggestion, convolution.dtype == DType::kFloat32 && !target.allows_tf32},
      [&](cudnn::Graph& graph) { describe_graph(graph, direction, convolution, fused); });
}

}  // namespace

Kernel bind_cudnn_convolution(const Target& target, const Binding& binding, const Convolution& convolution,
                              int suggestion) {
  Epilogue rest = Epilogue::of(binding);
  Epilogue fused = rest.is_relu() || rest.activation.kind == Activation::Kind::kNone ? std::exchange(rest, {})
                                                                                     : Epilogue();
  std::shared_ptr<const cudnn::Plan> plan = find_plan(target, binding, convolution, fused, suggestion);
  if (!plan && !fused.is_empty()) {
    std::swap(fused, rest);
    plan = find_plan(target, binding, convolution, fused, suggestion);
  }
  if (!plan) return {};

  const auto weight =
      convolution.upload_rows(target.gpu, binding, convolution.taps() * convolution.group_inputs);
  const auto run = [plan, weight, fused](const Frame& frame) {
    plan->run(frame, {frame.input(0), weight.get(), frame.output(),
                      fused.has_bias ? frame.input(Epilogue::kBias) : nullptr,
                      fused.has_residual ? frame.input(Epilogue::kResidual) : nullptr});
  };
  return append_epilogue(target, binding, rest,
                         {.name = fused.is_empty() ? "cudnn" : "cudnn fused",
                          .run = run,
                          .scratch_bytes = plan->workspace_bytes(),
                          .captured = inputs_at(1)});
}

Kernel bind_bare_convolution(const Target& target, const Binding& binding) {
  const Direction& direction = *std::ranges::find(kDirections, binding.node().op(), &Direction::op);
  const Operand operands[] = {binding.input(0), binding.input(1), binding.output()};
  const Operand& input = operands[direction.operands[0]];
  const Operand& weight = operands[direction.operands[1]];
  if (!is_kernel_float(input.dtype) || !binding.is_all(input.dtype) || input.size() == 0 ||
      weight.size() == 0)
    return {};

  const Integers& kernel = binding.attributes().integers("kernel_shape");
  const auto axes =
      axes_of(resolve_window(binding.attributes(), std::span(input.shape).subspan(1, kernel.size()), kernel));
  if (!axes) return {};
  const int64_t groups = binding.attributes().integer("group", 1);
  const Convolution convolution = {input.dtype,         input.shape[0],           groups,
                                   weight.shape.back(), weight.shape[0] / groups, (*axes)[0],
                                   (*axes)[1]};
  const auto plan = find_plan(target, binding, convolution, {}, 0, direction);
  if (!plan) return {};

  const auto run = [plan, order = direction.operands](const Frame& frame) {
    const void* addresses[] = {frame.input(0), frame.input(1), frame.output()};
    plan->run(frame, {addresses[order[0]], addresses[order[1]], addresses[order[2]]});
  };
  return {"cudnn", run, plan->workspace_bytes()};
}

}  // namespace doppio::cuda
