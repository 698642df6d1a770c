// doppio.Attention.
#include "backends/cuda/attention.h"

#include <bit>

#include "graph/permutation.h"

namespace doppio::cuda {
namespace {

constexpr size_t kMask = 3;
constexpr size_t kSummary = 4;
constexpr uint64_t kShallowestKernel = 32;

// From this many queries on, blocks of twice the size leave few of their threads idle.
constexpr int64_t kLongQueries = 512;

Heads heads_of(const Shape& stored, const Integers& permutation) {
  Heads heads = {permute(stored, permutation), permute(strides_of(stored), permutation)};
  for (int axis = 0; axis < kHeadAxes; ++axis) {
    if (heads.shape[axis] == 1) heads.strides[axis] = 0;
  }
  return heads;
}

// A contiguous depth is the innermost axis, so the other strides are multiples of it.
bool has_aligned_rows(const Heads& heads, DType dtype) {
  return heads.strides[kDepth] == 1 && heads.shape[kDepth] * element_size(dtype) % kWidestUnit == 0;
}

// Points `heads` into the projection that the operand was cut from, if each axis is within or across its
// rows.
bool read_in_place(Heads& heads, const Operand& operand) {
  const Rows& rows = operand.cut_from;
  const auto bytes = static_cast<int64_t>(element_size(operand.dtype));
  if (rows.length == 0 || rows.offset * bytes % kWidestUnit != 0 || rows.pitch * bytes % kWidestUnit != 0 ||
      rows.length % heads.shape[kDepth] != 0 || operand.size() / rows.length > kMaxElements / rows.pitch) {
    return false;
  }
  Integers strides = heads.strides;
  for (int axis = 0; axis < kHeadAxes; ++axis) {
    if (strides[axis] % rows.length == 0) {
      strides[axis] = strides[axis] / rows.length * rows.pitch;
    } else if (rows.length % (strides[axis] * heads.shape[axis]) != 0) {
      return false;
    }
  }
  heads = {heads.shape, strides, rows.offset * bytes};
  return true;
}

HeadStrides head_strides(const Integers& strides) {
  return {static_cast<int>(strides[kBatch]), static_cast<int>(strides[kHead]),
          static_cast<int>(strides[kRow])};
}

// An exporter may spell out a mask that hides nothing.
bool has_mask(const Binding& binding) {
  if (!binding.has(kMask)) return false;
  const Tensor& mask = binding.input(kMask).constant;
  return !mask || std::any_of(mask.bytes(), mask.bytes() + mask.byte_count(),
                              [](std::byte byte) { return byte != std::byte{0}; });
}

// With `swaps_size`, its blocks have the number of queries that it would not guess.
Kernel bind_own(const Target& target, const Binding& binding, const Attention& attention, bool swaps_size) {
  const auto& [dtype, query, key, value, output, scale] = attention;
  const DType mask_type = binding.has(kMask) ? binding.input(kMask).dtype : dtype;
  const auto deepest = static_cast<uint64_t>(std::max(query.shape[kDepth], value.shape[kDepth]));
  const uint64_t kernel_depth = std::max(kShallowestKernel, std::bit_ceil(deepest));
  const Shape scores = {output.shape[kBatch], output.shape[kHead], output.shape[kRow], value.shape[kRow]};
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
  return {"attention", [launch, planned, offsets, is_masked = has_mask(binding)](const Frame& frame) {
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
bool suits_cudnn(const Binding& binding) {
  return binding.output().dtype != DType::kFloat32 && !has_mask(binding);
}

enum Variant { kGuess, kOtherSize, kCudnn, kVariantCount };

}  // namespace

Kernel bind_attention(const Target& target, const Binding& binding) {
  const Attributes& attributes = binding.attributes();
  const DType dtype = binding.output().dtype;
  if (!is_kernel_float(dtype) || binding.input(1).dtype != dtype || binding.input(2).dtype != dtype)
    return {};

  Attention attention = {dtype,
                         heads_of(binding.input(0).shape, attributes.integers("query_perm")),
                         heads_of(binding.input(1).shape, attributes.integers("key_perm")),
                         heads_of(binding.input(2).shape, attributes.integers("value_perm")),
                         heads_of(binding.output().shape, inverse(attributes.integers("output_perm"))),
                         attributes.real("scale")};
  const std::array operands = {&attention.query, &attention.key, &attention.value, &attention.output};
  unsigned strided = 0;
  for (size_t index = 0; index < operands.size(); ++index) {
    if (!has_aligned_rows(*operands[index], dtype) || element_count(operands[index]->shape) == 0) return {};
    if (index < kMask && read_in_place(*operands[index], binding.input(index))) strided |= inputs_at(index);
  }

  Kernel kernel;
  if (binding.variant() < kCudnn) {
    kernel = bind_own(target, binding, attention, binding.variant() == kOtherSize);
  } else if constexpr (kHasCudnn) {
    if (suits_cudnn(binding)) kernel = bind_cudnn_attention(target, binding, attention);
  }
  kernel.strided = strided;
  kernel.variants = kernel ? kVariantCount : 1;
  kernel.is_size_specific = true;
  return kernel;
}

}  // namespace doppio::cuda
