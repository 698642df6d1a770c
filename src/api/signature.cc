#include "api/signature.h"

#include <map>

namespace doppio::api {

Ports::Ports(const std::vector<Port>& ports) {
  for (const Port& port : ports) {
    Entry& entry = entries_.emplace_back(Entry{port, describe(port), {}, {}, {}});
    const Facts& facts = entry.port.facts;
    for (int axis = 0; axis < facts.rank(); ++axis) {
      entry.shape.push_back(facts.dim(axis).is_known() ? facts.dim(axis).value() : -1);
      entry.dim_names.push_back(entry.port.dim_names[axis].c_str());
    }
    entry.view = {entry.port.name.c_str(),
                  static_cast<doppio_dtype>(facts.dtype),
                  facts.rank(),
                  entry.shape.data(),
                  entry.dim_names.data(),
                  facts.is_optional ? 1 : 0,
                  entry.description.c_str(),
                  static_cast<doppio_dtype>(facts.item_dtype),
                  static_cast<doppio_dtype>(port.key_dtype),
                  static_cast<doppio_dtype>(port.value_dtype)};
    positions_.emplace(entry.port.name, size() - 1);
  }
}

std::optional<size_t> Ports::find(std::string_view name) const {
  const auto match = positions_.find(name);
  return match != positions_.end() ? std::optional(match->second) : std::nullopt;
}

std::string Ports::list_names() const {
  std::string names;
  for (const Entry& entry : entries_) names += text("{}\"{}\"", names.empty() ? "" : ", ", entry.port.name);
  return names.empty() ? "none" : names;
}

size_t Ports::position_of(const doppio_input& input, size_t index) const {
  // Most callers give the inputs in order.
  if (index < size() && (input.name == nullptr || entries_[index].port.name == input.name)) return index;
  if (input.name == nullptr) reject("too many inputs are given; the model's are: {}", list_names());
  if (const std::optional<size_t> position = find(input.name)) return *position;
  reject("there is no input \"{}\"; the model's inputs are: {}", input.name, list_names());
}

void Ports::match(std::span<const doppio_input> given, std::span<Tensor> tensors,
                  FunctionRef<bool(size_t)> may_be_missing) const {
  for (size_t index = 0; index < given.size(); ++index) {
    const size_t position = position_of(given[index], index);
    const Entry& entry = entries_[position];
    const doppio_tensor* tensor = given[index].tensor;
    if (tensors[position]) reject("input \"{}\" is given twice", entry.port.name);
    if (tensor == nullptr) continue;
    // Programs give a scalar as a list of one, which ONNX Runtime takes.
    const bool is_scalar =
        entry.port.facts.rank() == 0 && tensor->value.rank() > 0 && tensor->value.size() == 1;
    const Tensor value = is_scalar ? tensor->value.reshaped({}) : tensor->value;
    if (!suits(entry.port, value)) {
      reject("input \"{}\" must be {}, but {} is {}", entry.port.name, entry.description,
             tensor->origin.empty() ? "the tensor" : tensor->origin, describe(tensor->value));
    }
    tensors[position] = value;
  }

  for (size_t position = 0; position < size(); ++position) {
    const Entry& entry = entries_[position];
    if (tensors[position]) continue;
    if (!entry.port.facts.is_optional && !may_be_missing(position))
      reject("input \"{}\" ({}) is missing", entry.port.name, entry.description);
    tensors[position] = Tensor::none();
  }
}

std::string Ports::find_disagreement(std::span<const doppio_input> given) const {
  std::map<std::string, std::pair<const Port*, int64_t>> first_uses;
  for (size_t index = 0; index < given.size(); ++index) {
    const Port& port = entries_[position_of(given[index], index)].port;
    const doppio_tensor* tensor = given[index].tensor;
    if (tensor == nullptr || tensor->value.rank() != port.facts.rank()) continue;

    for (int axis = 0; axis < port.facts.rank(); ++axis) {
      const std::string& name = port.dim_names[axis];
      const int64_t size = tensor->value.shape()[axis];
      const auto [other, other_size] = first_uses.try_emplace(name, &port, size).first->second;
      if (name.empty() || other_size == size) continue;
      return text("\"{}\" is {} in input \"{}\", but {} in input \"{}\"", name, other_size, other->name, size,
                  port.name);
    }
  }
  return {};
}

}  // namespace doppio::api
