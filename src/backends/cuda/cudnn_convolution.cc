// Convolution through cuDNN. The graph is
//
//   convolution [-> add the residual] [-> add the bias] [-> ReLU]
//
// if a precompiled engine takes it, and otherwise the convolution alone, followed by our own kernel.
#include <utility>

#include "backends/cuda/convolution.h"
#include "backends/cuda/cudnn.h"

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

void describe_graph(cudnn::Graph& graph, const Convolution& convolution, const Epilogue& epilogue) {
  const WindowAxis& height = convolution.height;
  const WindowAxis& width = convolution.width;
  const Shape output = {convolution.images, convolution.outputs(), height.output.value, width.output.value};
  const auto stored = [&](cudnn::Uid uid, const Shape& shape) {
    return cudnn::Graph::stored(uid, convolution.dtype, shape, channels_last_strides(shape));
  };
  int remaining = int{epilogue.has_residual} + int{epilogue.has_bias} + int{epilogue.is_relu()};
  const auto next_result = [&] {
    return remaining-- == 0 ? stored(kOutput, output) : graph.passing(output, channels_last_strides(output));
  };

  Descriptor sum = next_result();
  graph.add(
      Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
          .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                 {stored(kInput, {convolution.images, convolution.inputs(), height.input, width.input})})
          .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                 {stored(kWeight,
                         {convolution.outputs(), convolution.group_inputs, height.kernel, width.kernel})})
          .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {sum})
          .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {describe_window(height, width)})
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
          .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
          .finish());
  if (epilogue.has_residual)
    sum = graph.pointwise(CUDNN_POINTWISE_ADD, {sum, stored(kResidual, output)}, next_result());
  if (epilogue.has_bias)
    sum = graph.pointwise(CUDNN_POINTWISE_ADD, {sum, stored(kBias, {1, convolution.outputs(), 1, 1})},
                          next_result());
  if (epilogue.is_relu()) graph.pointwise(CUDNN_POINTWISE_RELU_FWD, {sum}, next_result());
}

std::shared_ptr<const cudnn::Plan> find_plan(const Target& target, const Binding& binding,
                                             const Convolution& convolution, const Epilogue& fused,
                                             int suggestion) {
  std::string key = text("convolution {} {} {} {} {} {} {} {}", name_of(convolution.dtype),
                         convolution.images, convolution.groups, convolution.group_inputs,
                         convolution.group_outputs, fused.has_bias, fused.has_residual, fused.is_relu());
  for (const WindowAxis& axis : {convolution.height, convolution.width}) {
    key += describe(Shape{axis.input, axis.kernel, axis.stride, axis.dilation, axis.pad_begin, axis.pad_end});
  }
  return cudnn::Plan::find(target, binding.tuning(), key,
                           {suggestion, convolution.dtype == DType::kFloat32 && !target.allows_tf32},
                           [&](cudnn::Graph& graph) { describe_graph(graph, convolution, fused); });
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

}  // namespace doppio::cuda
