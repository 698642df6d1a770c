#include "runtime/kernel.h"

#include "runtime/backend.h"
#include "runtime/weight_cache.h"

namespace doppio {

Backend::~Backend() = default;

const Operand& Binding::input(size_t index) const {
  if (!has(index)) reject("input {} cannot be omitted", index);
  return inputs_[index];
}

bool Binding::is_all(DType dtype) const {
  const auto matches = [&](const Operand& operand) {
    return operand.dtype == dtype || operand.dtype == DType::kUndefined;
  };
  return std::all_of(inputs_.begin(), inputs_.end(), matches) &&
         std::all_of(outputs_.begin(), outputs_.end(), matches);
}

void Binding::expect_dtype(DType dtype, unsigned input_mask) const {
  for (size_t index = 0; index < inputs_.size(); ++index) {
    // The mask's last bit stands for every later input.
    if (!has(index) || !contains(input_mask, std::min<size_t>(index, 31))) continue;
    if (inputs_[index].dtype != dtype) {
      reject("input {} must be {}, not {}", index, name_of(dtype), name_of(inputs_[index].dtype));
    }
  }
}

std::shared_ptr<const void> Binding::pack_erased(size_t index, std::string_view layout,
                                                 FunctionRef<std::shared_ptr<const void>()> make) const {
  const Operand& operand = input(index);
  return operand.is_weight ? weights_.find_or_make(operand.constant, layout, make) : make();
}

std::shared_ptr<const float> Binding::pack_floats(size_t index, std::string_view layout, int64_t count,
                                                  FunctionRef<void(float*)> fill) const {
  const auto make = [&] {
    Tensor packed = Tensor::allocate(DType::kFloat32, {count});
    fill(packed.data<float>());
    return packed;
  };
  const Operand& operand = input(index);
  const auto packed = std::make_shared<const Tensor>(
      operand.is_weight ? weights_.find_or_make_array(operand.constant, layout, count, make) : make());
  if (unverified_ != nullptr) {
    unverified_->push_back(*packed);
  } else {
    packed->verify(&threads_);
  }
  return {packed, packed->data<float>()};
}

const Tensor& DynamicCall::input(size_t index) const {
  if (!has(index)) reject("input {} cannot be omitted", index);
  return inputs[index];
}

Tensor DynamicCall::allocate(DType dtype, Shape shape) const {
  check_memory(byte_count(dtype, shape), memory_limit, "a result");
  return Tensor::allocate(dtype, std::move(shape));
}

void check_memory(uint64_t bytes, uint64_t limit, std::string_view what) {
  if (bytes > limit) fail(Fault::kLimit, "{} needs {} bytes, but the memory limit is {}", what, bytes, limit);
}

Tensor own_strings(const Tensor& tensor, uint64_t memory_limit) {
  if (tensor.dtype() != DType::kString) return tensor;
  check_memory(tensor.footprint(), memory_limit, "its result");
  return tensor.clone();
}

}  // namespace doppio
