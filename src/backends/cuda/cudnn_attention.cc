// cuDNN recognises this graph, and compiles one kernel for it that never stores the scores. That takes too
// long for any plan but an engine's.
#include "backends/cuda/attention.h"
#include "backends/cuda/cudnn.h"

namespace doppio::cuda {
namespace {

using cudnn::Descriptor;

enum : cudnn::Uid { kQuery = 1, kKey, kValue, kOutput, kScale };

// cuDNN takes no stride of zero, even for an axis of one.
Descriptor stored(cudnn::Uid uid, DType dtype, Heads heads, bool is_transposed = false) {
  int64_t span = 1;
  for (int axis = 0; axis < kHeadAxes; ++axis) span = std::max(span, heads.strides[axis] * heads.shape[axis]);
  std::ranges::replace(heads.strides, 0, span);
  if (is_transposed) {
    std::swap(heads.shape[kRow], heads.shape[kDepth]);
    std::swap(heads.strides[kRow], heads.strides[kDepth]);
  }
  return cudnn::Graph::stored(uid, dtype, heads.shape, heads.strides);
}

void describe_graph(cudnn::Graph& graph, const Attention& attention) {
  const DType dtype = attention.dtype;
  const Shape& query = attention.query.shape;
  const Shape square = {query[kBatch], query[kHead], query[kRow], attention.key.shape[kRow]};
  const Shape column = {query[kBatch], query[kHead], query[kRow], 1};
  const Shape single(kHeadAxes, 1);
  const auto passing = [&](const Shape& shape, DType type = DType::kFloat32) {
    return graph.passing(shape, strides_of(shape), type);
  };

  Descriptor scores = graph.multiply(stored(kQuery, dtype, attention.query),
                                     stored(kKey, dtype, attention.key, true), passing(square));
  scores = graph.pointwise(CUDNN_POINTWISE_MUL,
                           {scores, cudnn::Graph::stored(kScale, DType::kFloat32, single, single, true)},
                           passing(square));
  const Descriptor peak = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, passing(column));
  scores = graph.pointwise(CUDNN_POINTWISE_SUB, {scores, peak}, passing(square));
  scores = graph.pointwise(CUDNN_POINTWISE_EXP, {scores}, passing(square));
  const Descriptor total = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, scores, passing(column));
  // Nothing reads the row's log-sum-exp, but the pattern has it.
  graph.pointwise(CUDNN_POINTWISE_ADD, {peak, graph.pointwise(CUDNN_POINTWISE_LOG, {total}, passing(column))},
                  passing(column));
  scores = graph.pointwise(CUDNN_POINTWISE_DIV, {scores, total}, passing(square, dtype));
  graph.multiply(scores, stored(kValue, dtype, attention.value), stored(kOutput, dtype, attention.output));
}

}  // namespace

Kernel bind_cudnn_attention(const Target& target, const Binding& binding, const Attention& attention) {
  std::string key = text("attention {}", name_of(attention.dtype));
  for (const Heads* heads : {&attention.query, &attention.key, &attention.value, &attention.output}) {
    const Shape& output = attention.output.shape;
    if (heads->shape[kBatch] != output[kBatch] || heads->shape[kHead] != output[kHead]) return {};
    key += describe(heads->shape) + describe(heads->strides);
  }
  const auto plan = cudnn::Plan::find(target, binding.tuning(), key, {.may_compile = true},
                                      [&](cudnn::Graph& graph) { describe_graph(graph, attention); });
  if (!plan) return {};

  const auto run = [plan, attention](const Frame& frame) {
    plan->run(frame,
              {frame.input(0) + attention.query.offset_bytes, frame.input(1) + attention.key.offset_bytes,
               frame.input(2) + attention.value.offset_bytes, frame.output(), &attention.scale});
  };
  return {.name = "cudnn attention", .run = run, .scratch_bytes = plan->workspace_bytes()};
}

}  // namespace doppio::cuda
