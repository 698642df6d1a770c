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
                  entry.description.c_str()};
  }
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
  for (size_t position = 0; position < size(); ++position) {
    if (entries_[position].port.name == input.name) return position;
  }
  reject("there is no input \"{}\"; the model's inputs are: {}", input.name, list_names());
}

void Ports::match(std::span<const doppio_input> given, std::span<Tensor> tensors) const {
  for (size_t index = 0; index < given.size(); ++index) {
    const size_t position = position_of(given[index], index);
    const Entry& entry = entries_[position];
    const doppio_tensor* tensor = given[index].tensor;
    if (tensors[position]) reject("input \"{}\" is given twice", entry.port.name);
    if (tensor == nullptr) continue;
    if (!suits(entry.port.facts, tensor->value)) {
      reject("input \"{}\" must be {}, but {} is {}", entry.port.name, entry.description,
             tensor->origin.empty() ? "the tensor" : tensor->origin, describe(tensor->value));
    }
    tensors[position] = tensor->value;
  }

  for (size_t position = 0; position < size(); ++position) {
    const Entry& entry = entries_[position];
    if (tensors[position]) continue;
    if (!entry.port.facts.is_optional)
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
