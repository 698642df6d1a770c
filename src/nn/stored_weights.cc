#include "nn/stored_weights.h"

namespace doppio::nn {
namespace {

bool is_plain(const EncodedTensor& tensor) {
  return info_of(tensor.encoding).is_float() && tensor.encoding != Encoding::kF8E4m3 && tensor.scale == 1 &&
         !tensor.columns;
}

}  // namespace

const EncodedTensor& StoredWeights::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) fail(Fault::kInvalidFile, "it has no tensor {}", name);
  return found->second;
}

const EncodedTensor& StoredWeights::take(const std::string& name, const Shape& shape) {
  const EncodedTensor& tensor = find(name);
  if (tensor.shape != shape) {
    fail(Fault::kInvalidFile, "{} is {}, but the model's sizes make it {}", name, describe(tensor.shape),
         describe(shape));
  }
  used_.insert(name);
  return tensor;
}

Value* StoredWeights::floats(Builder& builder, const std::string& name, const Shape& shape, Start) {
  const EncodedTensor& tensor = take(name, shape);
  const bool stays_mapped = shape.size() > 1 && is_plain(tensor);
  Value* value =
      builder.constant(stays_mapped ? tensor.bytes.reinterpreted(info_of(tensor.encoding).float_type, shape)
                                    : tensor.to_float32());
  value->name = name;
  return value;
}

// doppio rounds no activation by a scale from the file.
std::vector<float> StoredWeights::scales_of(const std::string& module, int64_t count) {
  for (const char* part : {".input_scale", ".k_scale", ".v_scale"}) used_.insert(module + part);
  const std::string name = module + ".scale";
  return has(name) && find(name).shape == Shape{count} ? numbers(name, {count})
                                                       : std::vector<float>(count, 1);
}

std::optional<EncodedTensor> StoredWeights::blocks(const std::string& module, const Shape& shape) {
  EncodedTensor matrix = take(module + ".weight", shape);
  matrix.scale *= scales_of(module, 1)[0];
  if (blocks_ == Blocks::kQuantized && is_plain(matrix)) return {};
  return matrix;
}

std::vector<EncodedTensor> StoredWeights::stack(const std::string& module, int64_t count,
                                                const Shape& shape) {
  const bool is_joined = !has(module + ".0.weight");
  const std::vector<float> scales = scales_of(module, count);
  std::vector<EncodedTensor> matrices;
  for (int64_t index = 0; index < count; ++index) {
    EncodedTensor& matrix =
        matrices.emplace_back(is_joined ? take(module + ".weight", {count, shape[0], shape[1]})
                                        : take(text("{}.{}.weight", module, index), shape));
    if (is_joined) matrix.bytes = matrix.bytes.rows(index * shape[0], (index + 1) * shape[0]);
    matrix.shape = shape;
    matrix.scale *= scales[index];
    if (matrix.encoding != matrices[0].encoding || matrix.columns)
      fail(Fault::kUnsupported, "the matrices of {} must have one type, and their columns in order", module);
  }
  return matrices;
}

EncodedTensor StoredWeights::joined(const std::string& module, const Shape& shape) {
  const EncodedTensor& stack = take(module + ".weight", shape);
  if (stack.columns) fail(Fault::kUnsupported, "{} must have its columns in order", module);
  return stack;
}

const Update* StoredWeights::update_of(const std::string& module) const {
  const auto found = updates_.find(module);
  return found != updates_.end() ? &found->second : nullptr;
}

std::vector<float> StoredWeights::numbers(const std::string& name, const Shape& shape) {
  return take(name, shape).to_float32().to_floats();
}

void StoredWeights::ignore(std::string_view prefix) {
  for (const auto& [name, tensor] : tensors_) {
    if (name.starts_with(prefix)) used_.insert(name);
  }
}

void StoredWeights::refuse_unused(std::string_view architecture) const {
  for (const auto& [name, tensor] : tensors_) {
    if (used_.contains(name)) continue;
    fail(Fault::kUnsupported,
         "it has a tensor {}, which is no part of the {} architecture as doppio knows it", name,
         architecture);
  }
}

}  // namespace doppio::nn
