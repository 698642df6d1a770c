#include "nn/definition.h"

namespace doppio::nn {
namespace {

using onnx_format::NodeEntry;

// Shape rules leave element types to the kernels, which would be too late. These take one type throughout.
constexpr std::string_view kOfOneType[] = {
    "Add",     "Clip",           "Concat", "Conv",        "ConvTranspose", "Div", "Einsum", "Equal", "Gemm",
    "Greater", "GreaterOrEqual", "Less",   "LessOrEqual", "MatMul",        "Max", "Mean",   "Min",   "Mod",
    "Mul",     "PRelu",          "Sub",    "Sum"};

void expect_operator(const std::string& op) {
  // Our fused operators are no file format.
  const Schema* schema = op.starts_with("doppio.") ? nullptr : find_schema(op);
  if (schema == nullptr) fail(Fault::kUnsupported, "there is no operator \"{}\"", op);
  if (schema->has(kControlFlow)) fail(Fault::kUnsupported, "{} needs a subgraph, which cannot be given", op);
}

void expect_one_type(std::string_view op, const Values& inputs) {
  const bool is_where = op == "Where";
  if (!is_where && std::ranges::find(kOfOneType, op) == std::end(kOfOneType)) return;
  const Value* first = nullptr;
  for (size_t index = is_where ? 1 : 0; index < inputs.size(); ++index) {
    if (first == nullptr) first = inputs[index];
    if (inputs[index] != nullptr && inputs[index]->dtype != first->dtype)
      reject("{} and {} must be one type; use Cast", name_of(first->dtype), name_of(inputs[index]->dtype));
  }
}

// The shape rule lets any dynamic size pass, but those that both sides have cancel out.
void expect_same_elements(Dims from, const Dims& to) {
  Dim fixed = 1;
  bool is_whole = true;
  for (const Dim& dim : to) {
    const auto match = std::ranges::find(from, dim);
    if (dim.is_known()) {
      fixed = fixed * dim;
    } else if (match != from.end()) {
      from.erase(match);
    } else {
      is_whole = false;
    }
  }
  const Dim count = product(from);
  if (!count.is_known() || fixed.is(0)) return;
  if (is_whole ? count != fixed : count.value() % fixed.value() != 0)
    reject("its elements cannot take the shape {}", describe(to));
}

// The builder names the node and its inputs in its own terms, and Definition names them better.
[[noreturn]] void rethrow_bare(const Error& error, const std::string& op) {
  const std::string_view message = error.what();
  const bool has_context = message.starts_with(text("node \"\" ({})", op));
  throw Error(error.fault(), std::string(has_context ? message.substr(message.find(": ") + 2) : message));
}

Values infer_outputs(Graph& graph, const std::string& op, const Values& inputs, const Attributes& attributes,
                     size_t output_count) {
  expect_one_type(op, inputs);
  const Folding none;
  Values outputs;
  try {
    outputs = Builder(graph, graph.nodes().end(), none).op(op, inputs, attributes, output_count);
  } catch (const Error& error) {
    rethrow_bare(error, op);
  }
  outputs.resize(output_count);
  if (std::ranges::count(outputs, nullptr) > 0) fail(Fault::kUnsupported, "an output is not supported");
  if (op == "Reshape" && inputs[0]->shape && outputs[0]->shape)
    expect_same_elements(*inputs[0]->shape, *outputs[0]->shape);
  return outputs;
}

void expect_array(const Tensor& tensor) {
  if (tensor.dtype() == DType::kSequence || tensor.dtype() == DType::kNone)
    reject("a constant must be an array, but this is {}", describe(tensor));
}

}  // namespace

Value* Definition::add_input(const std::string& name, DType dtype, const Shape& shape,
                             std::vector<std::string> dim_names) {
  expect_free(name);
  if (shape.size() > kMaxRank) fail(Fault::kLimit, "\"{}\" has more than {} dimensions", name, kMaxRank);
  dim_names.resize(shape.size());
  Dims dims;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 1 && shape[axis] != -1)
      reject("the sizes of \"{}\" must be positive or dynamic, but one is {}", name, shape[axis]);
    dims.push_back(shape[axis] == -1 ? Dim::unknown() : shape[axis]);
    if (shape[axis] == -1 && !dim_names[axis].empty())
      dims.back() = named_dims_.try_emplace(dim_names[axis], dims.back()).first->second;
  }
  Value* value = add_value(name, {.dtype = dtype, .shape = dims});
  draft_.inputs.push_back(port_of(value));
  return value;
}

Value* Definition::add_constant(const Tensor& tensor) {
  expect_array(tensor);
  Value* value = add_value(fresh_name("Constant"), Facts::of(tensor));
  draft_.initializers.push_back({value->name, tensor});
  return value;
}

Value* Definition::add_parameter(const std::string& name, const Tensor& tensor) {
  expect_free(name);
  if (tensor.dtype() != DType::kFloat32 || tensor.size() == 0)
    reject("the parameter \"{}\" must be float32 and not empty, but is {}", name, describe(tensor));
  // Its elements will change, so no shape may follow from them.
  draft_.initializers.push_back({name, tensor, true});
  return add_value(name, {.dtype = tensor.dtype(), .shape = to_dims(tensor.shape())});
}

Value* Definition::find_parameter(const std::string& name) const {
  const auto match = std::ranges::find(draft_.initializers, name, &onnx_format::Initializer::name);
  return match != draft_.initializers.end() && match->is_parameter ? names_.at(name) : nullptr;
}

Values Definition::Recorder::op(std::string_view op, Values inputs, Attributes attributes,
                                size_t output_count) {
  // A builder's constants get their names when they are first read.
  for (Value*& input : inputs) {
    if (input != nullptr && input->name.empty()) input = definition_.add_constant(input->constant);
  }
  return definition_.add_operator(std::string(op), std::move(inputs), attributes, output_count);
}

Values Definition::add_operator(const std::string& op, Values inputs, const Attributes& attributes,
                                size_t output_count) {
  expect_operator(op);
  NodeEntry entry = {op, {}, {}, attributes};
  std::string context = op;
  for (Value* input : inputs) {
    context += entry.inputs.empty() ? " on " : ", ";
    context += input != nullptr ? describe(port_of(input)) : "nothing";
    entry.inputs.push_back(input != nullptr ? input->name : "");
  }

  Values results;
  try {
    results = infer_outputs(graph_, op, inputs, attributes, output_count);
  } catch (const Error& error) {
    error.rethrow_in(context);
  }
  // Training would take an Identity of a parameter for another weight.
  if (op == "Identity") return inputs;

  Values outputs;
  for (Value* result : results) {
    outputs.push_back(add_value(fresh_name(op), *result));
    entry.outputs.push_back(outputs.back()->name);
  }
  draft_.nodes.push_back(std::move(entry));
  return outputs;
}

void Definition::add_output(const std::string& name, Value* value) {
  expect_free(name);
  const std::string& own_name = value->name;
  const auto gives_it = [&](const NodeEntry& node) { return std::ranges::count(node.outputs, own_name) > 0; };
  if (!std::ranges::any_of(draft_.nodes, gives_it))
    reject("the output \"{}\" must be the result of a layer or an operator", name);
  if (!value->shape)
    reject("the output \"{}\" must be an array of a known rank, but is {}", name, describe(port_of(value)));
  const auto [entry, is_new] = output_names_.emplace(own_name, name);
  if (!is_new) reject("\"{}\" is the output \"{}\" already", name, entry->second);

  names_[name] = value;
  draft_.outputs.push_back({name, *value, port_of(value).dim_names});
}

std::string Definition::name_layer(std::string_view kind) const {
  for (int number = 1;; ++number) {
    std::string name = text("{}{}", kind, number);
    if (!layers_.contains(name)) return name;
  }
}

Value* Definition::add_layer(const std::string& name, FunctionRef<Value*()> define) {
  const size_t value_count = values_.size();
  const size_t initializer_count = draft_.initializers.size();
  const size_t node_count = draft_.nodes.size();
  try {
    Value* result = define();
    layers_.insert(name);
    return result;
  } catch (...) {
    for (; values_.size() > value_count; values_.pop_back()) names_.erase(values_.back()->name);
    draft_.initializers.resize(initializer_count);
    draft_.nodes.resize(node_count);
    throw;
  }
}

std::string Definition::serialize() const {
  if (draft_.outputs.empty()) reject("the network has no output");
  onnx_format::ModelDraft file = {draft_.inputs, draft_.outputs};
  std::set<std::string> needed;
  std::set<std::string> statistics;
  for (const auto& [own_name, name] : output_names_) needed.insert(own_name);

  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  const auto rename = [&](std::vector<std::string>& names) {
    for (std::string& name : names) {
      if (output_names_.contains(name)) name = output_names_.at(name);
    }
  };
  for (auto node = draft_.nodes.rbegin(); node != draft_.nodes.rend(); ++node) {
    if (!std::ranges::any_of(node->outputs, is_needed)) continue;
    needed.insert(node->inputs.begin(), node->inputs.end());
    if (node->op == "BatchNormalization") statistics.insert({node->input(3), node->input(4)});
    NodeEntry& copy = file.nodes.emplace_back(*node);
    rename(copy.inputs);
    rename(copy.outputs);
  }
  std::reverse(file.nodes.begin(), file.nodes.end());

  for (const auto& [name, tensor, is_parameter] : draft_.initializers) {
    if (is_needed(name))
      file.initializers.push_back({name, tensor, is_parameter && !statistics.contains(name)});
  }
  return serialize_draft(file);
}

void Definition::expect_free(const std::string& name) const {
  if (name.empty() || name.find('\n') != std::string::npos) reject("a name must be one line, and not empty");
  if (names_.contains(name)) reject("the name \"{}\" is taken", name);
}

std::string Definition::fresh_name(std::string_view stem) const {
  for (size_t number = values_.size();; ++number) {
    std::string name = text("{}_{}", stem, number);
    if (!names_.contains(name)) return name;
  }
}

Value* Definition::add_value(const std::string& name, const Facts& facts) {
  return names_[name] = values_.emplace_back(graph_.add_input(name, facts));
}

Port Definition::port_of(const Value* value) const {
  Port port = {value->name, *value, {}};
  for (int axis = 0; axis < value->rank(); ++axis) {
    const auto match = std::find_if(named_dims_.begin(), named_dims_.end(),
                                    [&](const auto& entry) { return entry.second == value->dim(axis); });
    port.dim_names.push_back(match != named_dims_.end() ? match->first : "");
  }
  return port;
}

}  // namespace doppio::nn
