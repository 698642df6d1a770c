#include "graph/subgraph.h"

#include <unordered_map>

#include "core/trace.h"
#include "graph/schema.h"

namespace doppio {
namespace {

// A value that changes between iterations keeps its type, which the file may have declared more exactly.
void describe_carried(Value& formal, const Value* initial) {
  if (initial == nullptr || formal.dtype != DType::kUndefined) return;
  formal.dtype = initial->dtype;
  formal.item_dtype = initial->item_dtype;
  formal.is_optional = initial->is_optional;
}

void describe_scan_inputs(const Node& node, const Values& formals) {
  const ScanLayout layout = ScanLayout::of(node);
  for (size_t index = 0; index < layout.input_axes.size(); ++index) {
    const Value* scanned = node.input(layout.state_count + index);
    if (scanned == nullptr || scanned->rank() < 1) continue;
    Dims shape = *scanned->shape;
    shape.erase(shape.begin() + normalize_axis(layout.input_axes[index], scanned->rank()));
    formals[layout.state_count + index]->shape = std::move(shape);
  }
}

void complete_shape(Facts& facts, const Integers& declared) {
  if (!facts.shape) facts.shape.emplace(declared.size(), Dim::unknown());
  for (size_t axis = 0; facts.shape->size() == declared.size() && axis < declared.size(); ++axis) {
    if (!(*facts.shape)[axis].is_known() && declared[axis] >= 0) (*facts.shape)[axis] = declared[axis];
  }
}

}  // namespace

size_t own_input_count(const Node& node) {
  return node.inputs.size() - static_cast<size_t>(node.attributes.integer("captures", 0));
}

void describe_subgraph_inputs(const Node& node) {
  for (const Attribute& attribute : node.attributes) {
    if (attribute.graph() == nullptr) continue;
    const Values& formals = attribute.graph()->inputs();
    const size_t own = own_input_count(node);
    const size_t captures = node.inputs.size() - own;
    for (size_t index = 0; index < captures; ++index) {
      static_cast<Facts&>(*formals[formals.size() - captures + index]) = *node.inputs[own + index];
    }

    if (formals.size() != node.inputs.size() || node.is("SequenceMap")) continue;
    for (size_t index = 0; index < own; ++index) describe_carried(*formals[index], node.inputs[index]);
    if (node.is("Scan")) describe_scan_inputs(node, formals);
  }
}

std::string declared_shape_key(size_t output) { return text("declared_shape_{}", output); }

std::vector<Facts> infer_body(const Node& node, std::span<const Facts> inputs) {
  const Graph& body = node.attributes.graph("body");
  std::unordered_map<const Facts*, Facts> found;
  for (size_t index = 0; index < inputs.size(); ++index) found[body.inputs()[index]] = inputs[index];
  const auto facts_of = [&](const Facts* value) { return found.contains(value) ? &found.at(value) : value; };

  for (const Node& part : body.nodes()) {
    std::vector<const Facts*> operands;
    for (const Value* input : part.inputs) operands.push_back(facts_of(input));
    try {
      const std::vector<Facts> results = infer(part, operands);
      for (size_t index = 0; index < results.size(); ++index) found[part.outputs[index]] = results[index];
    } catch (const Error& error) {
      // It need not make sense for inputs that it never gets.
      trace("{} is not inferred: {}", describe(part), error.what());
    }
  }

  std::vector<Facts> results;
  for (const Value* output : body.outputs()) {
    const std::string key = declared_shape_key(results.size());
    results.push_back(*facts_of(output));
    if (node.attributes.has(key)) complete_shape(results.back(), node.attributes.integers(key));
  }
  return results;
}

ScanLayout ScanLayout::of(const Node& node) {
  const auto inputs = static_cast<int64_t>(own_input_count(node));
  const int64_t scanned = node.attributes.integer("num_scan_inputs");
  if (scanned < 1 || scanned > inputs || inputs - scanned > std::ssize(node.outputs)) {
    reject("it cannot scan {} of its {} inputs", scanned, inputs);
  }
  const auto states = static_cast<size_t>(inputs - scanned);
  const auto list = [&](const char* name, size_t count) {
    Integers entries = node.attributes.integers(name, Integers(count, 0));
    if (entries.size() != count) reject("attribute \"{}\" must have {} entries", name, count);
    return entries;
  };
  const size_t stacked = node.outputs.size() - states;
  return {states, list("scan_input_axes", scanned), list("scan_input_directions", scanned),
          list("scan_output_axes", stacked), list("scan_output_directions", stacked)};
}

}  // namespace doppio
