#include "graph/graph.h"

#include <utility>

#include "graph/schema.h"

namespace doppio {
namespace {

Value* latest(Value* value) {
  while (value != nullptr && value->replacement != nullptr) value = value->replacement;
  return value;
}

bool is_unused(const Node& node) {
  const auto is_unread = [](const Value* output) { return output->reader_count == 0; };
  return node.schema->updates == 0 && std::all_of(node.outputs.begin(), node.outputs.end(), is_unread);
}

void check_count(const char* what, size_t count, Arity arity) {
  if (count < arity.least) reject("it needs at least {} {}, but has {}", arity.least, what, count);
  if (count > arity.most) reject("it takes at most {} {}, but has {}", arity.most, what, count);
}

}  // namespace

Facts Facts::of(const Tensor& constant) {
  Facts facts{.dtype = constant.dtype(), .constant = constant};
  if (constant.dtype() == DType::kSequence) {
    if (constant.size() > 0) facts.item_dtype = constant.items().front().dtype();
  } else if (bit_count(constant.dtype()) != 0) {
    facts.shape = to_dims(constant.shape());
  }
  return facts;
}

Dim Facts::dim(int axis) const {
  const int position = axis < 0 ? axis + rank() : axis;
  return position >= 0 && position < rank() ? (*shape)[position] : Dim::unknown();
}

std::optional<double> Facts::scalar() const {
  const bool is_number = is_floating(dtype) || is_integer(dtype) || dtype == DType::kBool;
  if (!constant || constant.size() != 1 || !is_number) return std::nullopt;
  return constant.to_doubles().front();
}

std::string_view Node::op() const { return schema->name; }

Graph::Graph() = default;
Graph::~Graph() = default;

Value* Graph::add_value() { return values_.emplace_back(std::make_unique<Value>()).get(); }

Value* Graph::add_input(std::string name, Facts facts) {
  Value* value = add_value();
  static_cast<Facts&>(*value) = std::move(facts);
  value->name = std::move(name);
  inputs_.push_back(value);
  return value;
}

Value* Graph::add_constant(const Tensor& tensor, std::string name) {
  Value* value = add_value();
  static_cast<Facts&>(*value) = Facts::of(tensor);
  value->name = std::move(name);
  return value;
}

Value* Graph::add_state(std::string name, DType dtype, const Shape& shape) {
  Value* value = add_value();
  value->dtype = dtype;
  value->shape = to_dims(shape);
  value->name = std::move(name);
  value->is_state = true;
  return value;
}

void Graph::add_output(Value* value) {
  ++value->reader_count;
  outputs_.push_back(value);
}

Node& Graph::insert(Position before, const Schema& schema, Values inputs, Attributes attributes,
                    size_t output_count) {
  while (inputs.size() > schema.inputs.least && inputs.back() == nullptr) inputs.pop_back();
  check_count("inputs", inputs.size(), schema.inputs);
  check_count("outputs", output_count, schema.outputs);
  for (size_t index = 0; index < schema.inputs.least; ++index) {
    if (inputs[index] == nullptr) reject("input {} cannot be omitted", index);
  }
  for (size_t index = 0; index < inputs.size(); ++index) {
    const bool is_state = inputs[index] != nullptr && inputs[index]->is_state;
    if (!is_state && contains(schema.updates, index)) reject("input {} must be a state tensor", index);
  }

  Node& node = *nodes_.emplace(before);
  node.schema = &schema;
  node.inputs = std::move(inputs);
  node.attributes = std::move(attributes);
  refresh(node);
  for (Value* input : node.inputs) {
    if (input != nullptr) ++input->reader_count;
  }
  for (size_t index = 0; index < output_count; ++index) {
    node.outputs.push_back(add_value());
    node.outputs.back()->producer = &node;
  }
  return node;
}

void Graph::replace(Value* old_value, Value* new_value) {
  new_value = latest(new_value);
  if (old_value == new_value) return;
  old_value->replacement = new_value;
  new_value->reader_count += std::exchange(old_value->reader_count, 0);
  if (new_value->name.empty()) new_value->name = old_value->name;
}

void Graph::refresh(Node& node) {
  for (Value*& input : node.inputs) input = latest(input);
}

void Graph::abandon(Node& node) {
  refresh(node);
  node.is_dead = true;
  for (Value* input : node.inputs) {
    if (input != nullptr) --input->reader_count;
  }
}

void Graph::release_if_unused(Node& node) {
  std::vector<Node*> candidates = {&node};
  while (!candidates.empty()) {
    Node& candidate = *candidates.back();
    candidates.pop_back();
    if (candidate.is_dead || !is_unused(candidate)) continue;

    abandon(candidate);
    for (Value* input : candidate.inputs) {
      if (input == nullptr || input->reader_count > 0) continue;
      input->constant = {};
      if (input->producer != nullptr) candidates.push_back(input->producer);
    }
  }
}

void Graph::sweep() {
  for (Value*& output : outputs_) output = latest(output);
  for (Node& node : nodes_) {
    refresh(node);
    release_if_unused(node);
  }

  for (Value* input : inputs_) ++input->reader_count;
  std::erase_if(values_, [](const std::unique_ptr<Value>& value) {
    return value->producer != nullptr ? value->producer->is_dead : value->reader_count == 0;
  });
  for (Value* input : inputs_) --input->reader_count;
  nodes_.remove_if([](const Node& node) { return node.is_dead; });
}

std::string describe(const Facts& facts) {
  return name_of(facts.dtype) + (facts.shape ? describe(*facts.shape) : std::string());
}

std::string describe(const Node& node) { return text("node \"{}\" ({})", node.name, node.op()); }

}  // namespace doppio
