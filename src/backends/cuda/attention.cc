// doppio.Attention.
#include "backends/cuda/attention.h"

#include <bit>

namespace doppio::cuda {
namespace {

constexpr size_t kMask = Attention::kMask;
constexpr size_t kSummary = 4;
constexpr uint64_t kShallowestKernel = 32;

// From this many queries on, blocks of twice the size leave few of their threads idle.
constexpr int64_t kLongQueries = 512;

HeadStrides head_strides(const Integers& strides) {
  return {static_cast<int>(strides[kBatch]), static_cast<int>(strides[kHead]),
          static_cast<int>(strides[kRow])};
}

// With `swaps_size`, its blocks have the number of queries that it would not guess.
Kernel bind_own(const Target& target, const Binding& binding, const Attention& attention, bool swaps_size) {
  const auto& [dtype, query, key, value, output, scale, is_masked, strided] = attention;
  const DType mask_type = binding.has(kMask) ? binding.input(kMask).dtype : dtype;
  const auto deepest = static_cast<uint64_t>(std::max(query.shape[kDepth], value.shape[kDepth]));
  const uint64_t kernel_depth = std::max(kShallowestKernel, std::bit_ceil(deepest));
  const Shape scores = attention.scores();
  const std::string name = text("attention_{}_{}", suffix_of(dtype), kernel_depth);
  CUfunction doubled = target.gpu.find(name + "x2");
  const int64_t doubled_blocks = scores[kBatch] * scores[kHead] * (scores[kRow] / kLongQueries) *
                                 (kLongQueries / kQueriesPerHalfBlock / 2);
  const bool is_doubled =
      (doubled != nullptr && doubled_blocks >= 2 * target.gpu.multiprocessors()) != swaps_size;
  CUfunction function = is_doubled ? doubled : target.gpu.find(name);
  if (function == nullptr || (mask_type != dtype && mask_type != DType::kFloat32)) return {};

  const Integers mask = broadcast_strides(binding.has(kMask) ? binding.input(kMask).shape : Shape(), scores);
  const int64_t query_blocks =
      ceil_div(scores[kRow], dtype == DType::kFloat32 ? kQueriesPerFloatBlock
                                                      : kQueriesPerHalfBlock * (is_doubled ? 2 : 1));

  AttentionArguments planned = {};
  planned.query_strides = head_strides(query.strides);
  planned.key_strides = head_strides(key.strides);
  planned.value_strides = head_strides(value.strides);
  planned.output_strides = head_strides(output.strides);
  planned.mask_strides = head_strides(mask);
  if (binding.has(kSummary))
    planned.summary_strides = head_strides(broadcast_strides(binding.input(kSummary).shape, scores));
  planned.mask_key_stride = static_cast<int>(mask.back());
  planned.mask_type = *type_of(mask_type);
  planned.query_blocks = divisor_of(query_blocks);
  planned.heads = divisor_of(scores[kHead]);
  planned.queries = static_cast<int>(scores[kRow]);
  planned.keys = static_cast<int>(scores.back());
  planned.depth = static_cast<int>(query.shape[kDepth]);
  planned.value_depth = static_cast<int>(value.shape[kDepth]);
  planned.scale = scale;
  planned.zero_nan = binding.attributes().flag("zero_nan");

  const Launch launch = overlapping(
      {function, static_cast<unsigned>(scores[kBatch] * scores[kHead] * query_blocks), kAttentionThreads});
  const std::array offsets = {query.offset_bytes, key.offset_bytes, value.offset_bytes};
  return {"attention", [launch, planned, offsets, is_masked = attention.is_masked](const Frame& frame) {
            AttentionArguments arguments = planned;
            arguments.query = frame.input(0) + offsets[0];
            arguments.key = frame.input(1) + offsets[1];
            arguments.value = frame.input(2) + offsets[2];
            arguments.mask = is_masked ? frame.input(kMask) : nullptr;
            arguments.summary = is_masked ? frame.input<float>(kSummary) : nullptr;
            arguments.output = frame.output();
            CudaStream::of(frame).launch(launch, &arguments);
          }};
}

// It treats a row with no finite score in its own way, so it gets none that a mask could make so.
bool suits_cudnn(const Attention& attention) {
  return attention.dtype != DType::kFloat32 && !attention.is_masked;
}

enum Variant { kGuess, kOtherSize, kCudnn, kVariantCount };

}  // namespace

Kernel bind_attention(const Target& target, const Binding& binding) {
  const std::optional<Attention> attention =
      is_kernel_float(binding.output().dtype) ? Attention::of(binding) : std::nullopt;
  if (!attention) return {};

  Kernel kernel;
  if (binding.variant() < kCudnn) {
    kernel = bind_own(target, binding, *attention, binding.variant() == kOtherSize);
  } else if constexpr (kHasCudnn) {
    if (suits_cudnn(*attention)) kernel = bind_cudnn_attention(target, binding, *attention);
  }
  kernel.strided = attention->strided;
  kernel.variants = kernel ? kVariantCount : 1;
  kernel.is_size_specific = true;
  return kernel;
}

}  // namespace doppio::cuda
