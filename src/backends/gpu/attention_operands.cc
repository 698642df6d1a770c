#include "backends/gpu/attention_operands.h"

#include "graph/permutation.h"

namespace doppio::gpu {
namespace {

constexpr int64_t kWidestUnit = 16;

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
      rows.length % heads.shape[kDepth] != 0 || operand.size() / rows.length > INT32_MAX / rows.pitch) {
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

bool has_mask(const Binding& binding) {
  if (!binding.has(Attention::kMask)) return false;
  const Tensor& mask = binding.input(Attention::kMask).constant;
  return !mask || std::any_of(mask.bytes(), mask.bytes() + mask.byte_count(),
                              [](std::byte byte) { return byte != std::byte{0}; });
}

}  // namespace

std::optional<Attention> Attention::of(const Binding& binding) {
  const Attributes& attributes = binding.attributes();
  const DType dtype = binding.output().dtype;
  if (binding.input(1).dtype != dtype || binding.input(2).dtype != dtype) return std::nullopt;

  Attention attention = {dtype,
                         heads_of(binding.input(0).shape, attributes.integers("query_perm")),
                         heads_of(binding.input(1).shape, attributes.integers("key_perm")),
                         heads_of(binding.input(2).shape, attributes.integers("value_perm")),
                         heads_of(binding.output().shape, inverse(attributes.integers("output_perm"))),
                         attributes.real("scale"),
                         has_mask(binding),
                         0};
  for (size_t index = 0;
       Heads * heads : {&attention.query, &attention.key, &attention.value, &attention.output}) {
    if (!has_aligned_rows(*heads, dtype) || element_count(heads->shape) == 0) return std::nullopt;
    if (index < kMask && read_in_place(*heads, binding.input(index))) attention.strided |= inputs_at(index);
    ++index;
  }
  return attention;
}

}  // namespace doppio::gpu
