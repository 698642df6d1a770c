#include "graph/builder.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "core/trace.h"
#include "graph/permutation.h"

namespace doppio {
namespace {

// Folding a weight may at most double it, as a cast from float16 does; unpacking a quantised one or
// broadcasting a small one would trade memory and bandwidth for nothing.
constexpr double kMostGrowth = 2;

// The bytes in `values`, or nothing if some size is unknown.
std::optional<double> total_bytes(const Values& values) {
  double total = 0;
  for (const Value* value : values) {
    if (value == nullptr) continue;
    const std::optional<Shape> shape = value->shape ? to_shape(*value->shape) : std::nullopt;
    if (!shape) return std::nullopt;
    total += static_cast<double>(byte_count(value->dtype, *shape));
  }
  return total;
}

bool is_worth_folding(const Node& node, const Folding& folding) {
  if (!folding.evaluate || node.schema->has(kRandom)) return false;
  for (const Value* input : node.inputs) {
    if (input != nullptr && !input->constant) return false;
  }
  if (node.schema->has(kView)) return true;
  const DType dtype = node.outputs[0]->dtype;
  if (!folding.folds_halves && (dtype == DType::kFloat16 || dtype == DType::kBfloat16)) return false;
  // Quantised weights stay as they are, so that integer kernels can take them. A bias is 32 bits.
  if (node.is("DequantizeLinear") && node.input(0)->dtype != DType::kInt32) return false;

  const std::optional<double> read = total_bytes(node.inputs);
  const std::optional<double> written = total_bytes(node.outputs);
  const auto small = static_cast<double>(folding.small_bytes);
  if (!read || !written) return false;
  return (*written <= small && (*read <= small || folding.folds_weights)) ||
         (folding.folds_weights && *written <= kMostGrowth * *read);
}

// Whether float16 arithmetic overflowed, or lost most of a scalar. Such a node is left for raise_precision().
bool leaves_float16(const Node& node, const Tensors& inputs, const Tensor& result) {
  constexpr float kSmallestNormal = 0x1p-14F;
  if (result.dtype() != DType::kFloat16 || node.is("Cast") || node.schema->has(kView)) return false;
  const auto has = [](const Tensor& tensor, bool (*holds)(float)) {
    return tensor && tensor.dtype() == DType::kFloat16 && std::ranges::any_of(tensor.to_floats(), holds);
  };
  const auto is_new = [&](bool (*holds)(float)) {
    return has(result, holds) && std::ranges::none_of(inputs, [&](auto& input) { return has(input, holds); });
  };
  const bool can_vanish = result.size() == 1 && (node.is("Mul") || node.is("Div") || node.is("Pow"));
  return is_new([](float x) { return std::isinf(x); }) ||
         (can_vanish && is_new([](float x) { return std::abs(x) < kSmallestNormal; }));
}

}  // namespace

Builder::Builder(Graph& graph, Graph::Position position, const Folding& folding, std::string name)
    : graph_(graph), position_(position), folding_(folding), name_(std::move(name)) {}

Value* Builder::op(std::string_view op, Values inputs, Attributes attributes) {
  return this->op(op, std::move(inputs), std::move(attributes), 1).front();
}

Values Builder::op(std::string_view op, Values inputs, Attributes attributes, size_t output_count) {
  const Schema* schema = find_schema(op);
  if (schema == nullptr) fail(Fault::kUnsupported, "operator {} is not supported", op);
  Node& node = graph_.insert(position_, *schema, std::move(inputs), std::move(attributes), output_count);
  node.name = name_;

  // An expansion may skip unread outputs, and these have not had the chance to be read.
  for (Value* output : node.outputs) ++output->reader_count;
  Values replacements;
  try {
    replacements = complete(node);
  } catch (...) {
    Graph::abandon(node);
    throw;
  }
  for (Value* output : node.outputs) --output->reader_count;

  if (replacements.empty()) return node.outputs;
  Graph::abandon(node);
  return replacements;
}

Value* Builder::cast(Value* value, DType dtype) {
  return value->dtype == dtype ? value : op("Cast", {value}, {{"to", static_cast<int>(dtype)}});
}

Value* Builder::transpose(Value* value, const Integers& permutation) {
  return is_identity(permutation) ? value : op("Transpose", {value}, {{"perm", permutation}});
}

Value* Builder::reshape(Value* value, const Shape& shape) {
  if (value->shape == to_dims(shape)) return value;
  return op("Reshape", {value, integers(shape)}, {{"allowzero", 1}});
}

Values Builder::copy_in(const Graph& subgraph, const Values& arguments) {
  if (subgraph.inputs().size() != arguments.size()) reject("a subgraph has the wrong number of inputs");
  std::unordered_map<const Value*, Value*> copies = {{nullptr, nullptr}};
  for (size_t index = 0; index < arguments.size(); ++index)
    copies[subgraph.inputs()[index]] = arguments[index];
  const auto copies_of = [&](const Values& values) {
    Values results;
    for (const Value* value : values)
      results.push_back(copies.contains(value) ? copies[value] : constant(value->constant));
    return results;
  };
  for (const Node& node : subgraph.nodes()) {
    const Values outputs = op(node.op(), copies_of(node.inputs), node.attributes, node.outputs.size());
    for (size_t index = 0; index < node.outputs.size(); ++index)
      copies[node.outputs[index]] = index < outputs.size() ? outputs[index] : nullptr;
  }
  return copies_of(subgraph.outputs());
}

Values Builder::complete(Node& node) {
  const std::vector<const Facts*> inputs(node.inputs.begin(), node.inputs.end());
  try {
    if (node.schema->is_expanded_at_load()) return node.schema->expand(*this, node);

    std::vector<Facts> outputs = infer(node, inputs);
    for (size_t index = 0; index < outputs.size(); ++index) {
      static_cast<Facts&>(*node.outputs[index]) = std::move(outputs[index]);
    }
  } catch (const Error& error) {
    rethrow_at(error, node, inputs);
  }
  return fold(node);
}

Values Builder::fold(const Node& node) {
  if (node.outputs.size() == 1) {
    if (const Tensor known = constant_from_content(*node.outputs[0])) return {constant(known)};
  }
  if (!is_worth_folding(node, folding_)) return {};

  Tensors inputs;
  for (const Value* input : node.inputs) inputs.push_back(input != nullptr ? input->constant : Tensor());
  try {
    Values results;
    for (const Tensor& result : folding_.evaluate(node, inputs)) {
      if (result && result.byte_count() <= folding_.small_bytes && leaves_float16(node, inputs, result))
        return {};
      results.push_back(result ? constant(result) : nullptr);
    }
    for (const Tensor& input : inputs) {
      if (input && input.byte_count() > folding_.small_bytes) input.drop_pages();
    }
    return results;
  } catch (const Error& error) {
    // It may lie in a branch that never runs. If it does run, it fails then.
    trace("not folded: {}", error.what());
    return {};
  }
}

Shape shape_of(const Value* value) {
  if (value == nullptr) reject("an input that is needed is omitted");
  const std::optional<Shape> shape = value->shape ? to_shape(*value->shape) : std::nullopt;
  if (!shape) fail(Fault::kUnsupported, "the shape of {} must be known here", describe(*value));
  return *shape;
}

}  // namespace doppio
