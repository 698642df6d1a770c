#include "runtime/evaluate.h"

#include "core/memory.h"

namespace doppio {
namespace {

Folding folding_for(const Environment& environment, size_t small_bytes, bool folds_weights) {
  const auto evaluator = [&environment](const Node& node, const Tensors& inputs) {
    return evaluate(environment, node, inputs);
  };
  return {evaluator, small_bytes, folds_weights};
}

Tensor tensor_of(const Value* value, const Bindings& bindings) {
  if (value == nullptr) return {};
  return value->constant ? value->constant : bindings.at(value);
}

Tensors align(Tensors tensors, unsigned exempt) {
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (tensors[index] && !contains(exempt, index)) tensors[index] = tensors[index].aligned();
  }
  return tensors;
}

std::vector<void*> addresses_of(const Tensors& tensors) {
  std::vector<void*> addresses;
  for (const Tensor& tensor : tensors) addresses.push_back(tensor ? tensor.bytes() : nullptr);
  return addresses;
}

Tensors run_kernel(const Environment& environment, const Kernel& kernel, const Tensors& inputs,
                   std::span<const Operand> outputs) {
  Tensors results;
  for (const Operand& output : outputs) results.push_back(Tensor::allocate(output.dtype, output.shape));
  if (!kernel) return results;

  check_memory(kernel.scratch_bytes, environment.options().memory_limit, "its working memory");
  const std::shared_ptr<std::byte> scratch = allocate_bytes(kernel.scratch_bytes);
  const Tensors aligned = align(inputs, kernel.captured | kernel.unaligned);
  kernel.run({addresses_of(aligned), addresses_of(results), scratch.get(), environment.threads(), nullptr});

  for (Tensor& result : results) result = own_strings(result, environment.options().memory_limit);
  return results;
}

Tensors evaluate_expansion(const Environment& environment, const Node& node,
                           std::span<const Facts* const> inputs) {
  if (node.schema->expand == nullptr) fail(Fault::kUnsupported, "there is no kernel for these types");
  Graph graph;
  const Values results = expand_node(environment, node, inputs, graph);
  Bindings bindings;
  for (const Node& part : graph.nodes()) {
    bind_outputs(part, evaluate(environment, part, inputs_of(part, bindings)), bindings);
  }

  Tensors tensors;
  for (const Value* result : results) tensors.push_back(tensor_of(result, bindings));
  return tensors;
}

Tensors evaluate_dynamic(const Environment& environment, const Node& node, const Tensors& inputs,
                         std::span<const Facts* const> facts) {
  const DynamicKernel kernel = environment.cpu().find_dynamic(node);
  if (kernel == nullptr) return evaluate_expansion(environment, node, facts);

  infer(node, facts);
  Tensors results =
      kernel({node, align(inputs, 0), environment.threads(), environment.options().memory_limit});
  results.resize(node.outputs.size());
  for (const Tensor& result : results) {
    if (result) check_memory(result.footprint(), environment.options().memory_limit, "its result");
  }
  return results;
}

Tensors evaluate_static(const Environment& environment, const Node& node, const Tensors& inputs,
                        std::span<const Facts* const> facts) {
  std::vector<Operand> operands;
  for (const Tensor& input : inputs) {
    if (input && bit_count(input.dtype()) == 0) {
      if (node.is("Identity")) return {input};
      reject("expected a tensor, found {}", name_of(input.dtype()));
    }
    operands.push_back(input ? Operand{input.dtype(), input.shape(), input} : Operand());
  }

  const std::vector<Operand> outputs = infer_operands(environment, node, facts);
  if (outputs[0].constant) return {outputs[0].constant};
  if (node.schema->has(kView)) return {inputs[0].reshaped(outputs[0].shape)};

  Kernel kernel;
  if (std::any_of(outputs.begin(), outputs.end(), [](const Operand& output) { return output.size() > 0; })) {
    kernel = environment.cpu().bind(
        {node, operands, outputs, environment.threads(), environment.weights(), environment.tuning()});
    if (!kernel) return evaluate_expansion(environment, node, facts);
  }
  return run_kernel(environment, kernel, inputs, outputs);
}

}  // namespace

Tensors evaluate(const Environment& environment, const Node& node, const Tensors& inputs) {
  for (const Tensor& input : inputs) {
    if (input) input.verify(&environment.threads());
  }
  const std::vector<Facts> facts = facts_of(inputs);
  const std::vector<const Facts*> pointers = present(facts);
  try {
    if (node.schema->is_expanded_at_load()) return evaluate_expansion(environment, node, pointers);
    if (node.schema->has(kDynamic)) return evaluate_dynamic(environment, node, inputs, pointers);
    return evaluate_static(environment, node, inputs, pointers);
  } catch (const Error& error) {
    rethrow_at(error, node, pointers);
  }
}

Tensors inputs_of(const Node& node, const Bindings& bindings) {
  Tensors inputs;
  for (const Value* input : node.inputs) inputs.push_back(tensor_of(input, bindings));
  return inputs;
}

void bind_outputs(const Node& node, const Tensors& results, Bindings& bindings) {
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (index < results.size() && results[index]) {
      bindings[node.outputs[index]] = results[index];
    } else if (node.outputs[index]->reader_count > 0) {
      fail(Fault::kUnsupported, "{}: output {} is not supported", describe(node), index);
    }
  }
}

Folding load_time_folding(const Environment& environment) {
  constexpr size_t kSmallBytes = size_t{1} << 20;
  return folding_for(environment, kSmallBytes, true);
}

std::vector<Operand> infer_operands(const Environment& environment, const Node& node,
                                    std::span<const Facts* const> inputs) {
  std::vector<Operand> operands;
  operands.reserve(node.outputs.size());
  for (const Facts& facts : infer(node, inputs)) {
    std::optional<Shape> shape = facts.shape ? to_shape(*facts.shape) : std::nullopt;
    if (!shape || bit_count(facts.dtype) == 0) {
      fail(Fault::kUnsupported, "the type of output {} cannot be worked out", operands.size());
    }
    check_memory(byte_count(facts.dtype, *shape), environment.options().memory_limit, "its result");
    const Tensor known = node.outputs.size() == 1 ? constant_from_content(facts) : Tensor();
    operands.push_back({facts.dtype, std::move(*shape), known});
  }
  return operands;
}

Values expand_node(const Environment& environment, const Node& node, std::span<const Facts* const> inputs,
                   Graph& graph) {
  // This runs for each plan, so it folds shape arithmetic and small tables but no weights.
  constexpr size_t kSmallBytes = size_t{64} << 10;
  Node copy = node;
  for (size_t index = 0; index < inputs.size(); ++index) {
    copy.inputs[index] = inputs[index] != nullptr ? graph.add_input({}, *inputs[index]) : nullptr;
  }

  // An expansion may read its outputs' shapes, which at load may still have been symbols.
  std::vector<Value> outputs;
  if (node.schema->shapes != nullptr) {
    outputs.reserve(node.outputs.size());
    for (Facts& facts : infer(node, inputs)) {
      Value*& output = copy.outputs[outputs.size()];
      output = &outputs.emplace_back(*output);
      static_cast<Facts&>(*output) = std::move(facts);
    }
  }

  const Folding folding = folding_for(environment, kSmallBytes, false);
  Builder builder(graph, graph.nodes().end(), folding, node.name);
  Values results = node.schema->expand(builder, copy);
  results.resize(node.outputs.size());
  for (size_t index = 0; index < results.size(); ++index) {
    if (results[index] != nullptr) {
      graph.add_output(results[index]);
    } else if (node.outputs[index]->reader_count > 0) {
      fail(Fault::kUnsupported, "output {} is not supported", index);
    }
  }
  graph.sweep();
  return results;
}

std::vector<Facts> facts_of(const Tensors& tensors) {
  std::vector<Facts> facts;
  facts.reserve(tensors.size());
  for (const Tensor& tensor : tensors) facts.push_back(tensor ? Facts::of(tensor) : Facts());
  return facts;
}

std::vector<const Facts*> present(const std::vector<Facts>& facts) {
  std::vector<const Facts*> pointers;
  pointers.reserve(facts.size());
  for (const Facts& one : facts) pointers.push_back(one.dtype != DType::kUndefined ? &one : nullptr);
  return pointers;
}

}  // namespace doppio
