#include "formats/onnx/scope.h"

#include "core/error.h"

namespace doppio::onnx_format {

Value* Captures::pass(Value* outer, Graph& subgraph, size_t own_inputs) {
  const auto [entry, is_new] = positions_.try_emplace(outer, values_.size());
  if (is_new) values_.push_back(outer);
  complete(subgraph, own_inputs);
  return subgraph.inputs()[own_inputs + entry->second];
}

void Captures::complete(Graph& subgraph, size_t own_inputs) const {
  for (size_t index = subgraph.inputs().size() - own_inputs; index < values_.size(); ++index) {
    subgraph.add_input(values_[index]->name, {});
  }
}

void Scope::define(const std::string& name, Value* value) {
  if (name.empty()) return;
  if (!values_.emplace(name, value).second) fail(Fault::kInvalidFile, "\"{}\" is defined twice", name);
  if (value != nullptr && value->name.empty()) value->name = name;
}

Value* Scope::find(const std::string& name) {
  if (name.empty()) return nullptr;
  if (const auto match = values_.find(name); match != values_.end()) return match->second;
  if (outer_ == nullptr) fail(Fault::kInvalidFile, "\"{}\" is read, but nothing defines it", name);

  Value* value = outer_->find(name);
  if (value != nullptr) {
    value = value->constant ? graph_.add_constant(value->constant, name)
                            : captures_->pass(value, graph_, own_inputs_);
  }
  values_.emplace(name, value);
  return value;
}

}  // namespace doppio::onnx_format
