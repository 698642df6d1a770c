// doppio.Attention.
#include <bit>

#include "backends/cuda/bindings.h"
#include "graph/permutation.h"

namespace doppio::cuda {
namespace {

enum AxisName { kBatch, kHead, kRow, kDepth, kAxisCount };

constexpr size_t kMask = 3;
constexpr uint64_t kShallowestKernel = 32;

// An operand seen as [batch, heads, sequence, depth]. Axes of size one have a stride of zero, to broadcast.
struct Heads {
  Shape shape;
  Integers strides;

  Heads(const Shape& stored, const Integers& permutation)
      : shape(permute(stored, permutation)), strides(permute(strides_of(stored), permutation)) {
    for (int axis = 0; axis < kAxisCount; ++axis) {
      if (shape[axis] == 1) strides[axis] = 0;
    }
  }

  // A contiguous depth is the innermost axis, so the other strides are multiples of it.
  bool has_aligned_rows(DType dtype) const {
    return strides[kDepth] == 1 && shape[kDepth] * element_size(dtype) % kWidestUnit == 0;
  }
};

HeadStrides head_strides(const Integers& strides) {
  return {static_cast<int>(strides[kBatch]), static_cast<int>(strides[kHead]),
          static_cast<int>(strides[kRow])};
}

}  // namespace

Kernel bind_attention(const Target& target, const Binding& binding) {
  const Attributes& attributes = binding.attributes();
  const DType dtype = binding.output().dtype;
  if (!is_kernel_float(dtype) || binding.input(1).dtype != dtype || binding.input(2).dtype != dtype)
    return {};
  const DType mask_type = binding.has(kMask) ? binding.input(kMask).dtype : dtype;
  if (mask_type != dtype && mask_type != DType::kFloat32) return {};

  const Heads query(binding.input(0).shape, attributes.integers("query_perm"));
  const Heads key(binding.input(1).shape, attributes.integers("key_perm"));
  const Heads value(binding.input(2).shape, attributes.integers("value_perm"));
  const Heads output(binding.output().shape, inverse(attributes.integers("output_perm")));
  for (const Heads* heads : {&query, &key, &value, &output}) {
    if (!heads->has_aligned_rows(dtype) || element_count(heads->shape) == 0) return {};
  }

  const auto deepest = static_cast<uint64_t>(std::max(query.shape[kDepth], value.shape[kDepth]));
  const uint64_t kernel_depth = std::max(kShallowestKernel, std::bit_ceil(deepest));
  CUfunction function = target.gpu.find(text("attention_{}_{}", suffix_of(dtype), kernel_depth));
  if (function == nullptr) return {};

  const Shape scores = {output.shape[kBatch], output.shape[kHead], output.shape[kRow], value.shape[kRow]};
  const Integers mask = broadcast_strides(binding.has(kMask) ? binding.input(kMask).shape : Shape(), scores);
  const int64_t query_blocks =
      ceil_div(scores[kRow], dtype == DType::kFloat32 ? kQueriesPerFloatBlock : kQueriesPerHalfBlock);

  AttentionArguments planned = {};
  planned.query_strides = head_strides(query.strides);
  planned.key_strides = head_strides(key.strides);
  planned.value_strides = head_strides(value.strides);
  planned.output_strides = head_strides(output.strides);
  planned.mask_strides = head_strides(mask);
  planned.mask_key_stride = static_cast<int>(mask.back());
  planned.mask_type = *type_of(mask_type);
  planned.query_blocks = divisor_of(query_blocks);
  planned.heads = divisor_of(scores[kHead]);
  planned.queries = static_cast<int>(scores[kRow]);
  planned.keys = static_cast<int>(scores.back());
  planned.depth = static_cast<int>(query.shape[kDepth]);
  planned.value_depth = static_cast<int>(value.shape[kDepth]);
  planned.scale = attributes.real("scale");
  planned.zero_nan = attributes.flag("zero_nan");

  const Launch launch = {function, static_cast<unsigned>(scores[kBatch] * scores[kHead] * query_blocks),
                         kAttentionThreads};
  return {"attention", [launch, planned](const Frame& frame) {
            AttentionArguments arguments = planned;
            arguments.query = frame.input(0);
            arguments.key = frame.input(1);
            arguments.value = frame.input(2);
            arguments.mask = frame.input(kMask);
            arguments.output = frame.output();
            CudaStream::of(frame).launch(launch, &arguments);
          }};
}

}  // namespace doppio::cuda
