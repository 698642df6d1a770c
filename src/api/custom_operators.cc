#include "api/custom_operators.h"

#include <optional>

#include "api/image_decoder.h"

struct doppio_call {
  const doppio::DynamicCall& call;
  doppio::Tensors outputs;
  std::optional<std::string> failure = {};
};

namespace doppio::api {
namespace {

using Operator = CustomOperators::Operator;

void forget_types(Inference& node) {
  for (size_t index = 0; index < node.output_count(); ++index) node.output(index) = {};
}

void keep_shape(Inference& node) {
  for (size_t index = 0; index < node.output_count(); ++index) node.set_shape(node.shape(0), index);
}

Tensors run_operator(const DynamicCall& call) {
  const doppio_operator& definition = static_cast<const Operator*>(call.node.schema)->definition;
  doppio_call state = {call, Tensors(call.node.outputs.size())};
  definition.run(definition.user, &state);
  if (state.failure) reject("{}", *state.failure);

  for (size_t index = 0; index < state.outputs.size(); ++index) {
    if (!state.outputs[index] && call.node.outputs[index]->reader_count > 0) {
      reject("it did not create output {}", index);
    }
  }
  return std::move(state.outputs);
}

class ExtendedBackend final : public Backend {
 public:
  ExtendedBackend(std::unique_ptr<Backend> cpu, std::vector<const Schema*> schemas)
      : cpu_(std::move(cpu)), schemas_(std::move(schemas)) {}

  std::string name() const override { return cpu_->name(); }
  Tuned tuned_for() const override { return cpu_->tuned_for(); }
  void optimize(Graph& graph, const Folding& folding) const override { cpu_->optimize(graph, folding); }
  Kernel bind(const Binding& binding) const override { return cpu_->bind(binding); }

  Core core() const override { return cpu_->core(); }

  DynamicKernel find_dynamic(const Node& node) const override {
    if (node.is("ImageDecoder")) return run_image_decoder;
    const bool is_custom = std::find(schemas_.begin(), schemas_.end(), node.schema) != schemas_.end();
    return is_custom ? run_operator : cpu_->find_dynamic(node);
  }

 private:
  std::unique_ptr<Backend> cpu_;
  std::vector<const Schema*> schemas_;
};

// Passes know operators by name, and would take a custom one for the one that it replaced.
void check_name(std::string_view name) {
  if (name.find('.') == std::string_view::npos) {
    reject("custom operator \"{0}\" needs a domain, as in \"org.example.{0}\"", name);
  }
  const Schema* known = find_schema(name);
  if (name.starts_with("doppio.") || (known != nullptr && !known->has(kReplaceable))) {
    reject("custom operator \"{}\" has a name that doppio uses", name);
  }
}

// A null tensor gives a null handle.
doppio_status hand_out(doppio_tensor** result, FunctionRef<Tensor()> make) {
  return guard([&] {
    doppio_tensor*& handle = required(result, "result");
    const Tensor tensor = make();
    handle = tensor ? new doppio_tensor{tensor} : nullptr;
  });
}

}  // namespace

CustomOperators::CustomOperators(const doppio_model_options& options) {
  if (options.operator_count > 0) required(options.operators, "list of operators");
  for (const doppio_operator* given : std::span(options.operators, options.operator_count)) {
    const doppio_operator definition = read_options(&required(given, "operator"));
    const std::string_view name = &required(definition.name, "operator's name");
    check_name(name);
    if (definition.run == nullptr) reject("custom operator \"{}\" has no function", name);
    for (const Operator& earlier : operators_) {
      if (earlier.name == name) reject("custom operator \"{}\" is given twice", name);
    }

    const bool keeps_type = definition.keeps_type != 0;
    Operator& added = operators_.emplace_back();
    added.own_name = name;
    added.definition = definition;
    added.name = added.own_name;
    added.inputs = {keeps_type ? 1U : 0U, kVariadic};
    added.outputs = {1, kVariadic};
    // It may have state, so it is never folded or merged.
    added.traits = kDynamic | kRandom;
    added.types = keeps_type ? nullptr : forget_types;
    added.shapes = keeps_type ? keep_shape : nullptr;
  }
}

std::vector<const Schema*> CustomOperators::schemas() const {
  std::vector<const Schema*> result;
  for (const Operator& entry : operators_) result.push_back(&entry);
  return result;
}

std::unique_ptr<Backend> CustomOperators::add_to(std::unique_ptr<Backend> cpu) const {
  return std::make_unique<ExtendedBackend>(std::move(cpu), schemas());
}

}  // namespace doppio::api

using doppio::Tensor;
using doppio::api::hand_out;
using doppio::api::required;

size_t doppio_call_input_count(const doppio_call* call) {
  return call != nullptr ? call->call.inputs.size() : 0;
}

size_t doppio_call_output_count(const doppio_call* call) {
  return call != nullptr ? call->outputs.size() : 0;
}

doppio_status doppio_call_input(const doppio_call* call, size_t index, doppio_tensor** input) {
  return hand_out(
      input, [&] { return required(call, "call").call.has(index) ? call->call.input(index) : Tensor(); });
}

doppio_status doppio_call_attribute(const doppio_call* call, const char* name, doppio_tensor** value) {
  return hand_out(value, [&] {
    const doppio::Attribute* attribute =
        required(call, "call").call.attributes().find(&required(name, "name"));
    return attribute != nullptr ? attribute->to_tensor() : Tensor();
  });
}

doppio_status doppio_call_create_output(doppio_call* call, size_t index, doppio_dtype dtype,
                                        const int64_t* shape, size_t rank, doppio_tensor** output) {
  using namespace doppio;
  return hand_out(output, [&] {
    if (index >= required(call, "call").outputs.size()) reject("the node has no output {}", index);
    const DType type = dtype_from_onnx(dtype);
    if (is_boxed(type)) reject("a custom operator cannot create {} outputs", name_of(type));
    const Shape sizes = rank == 0 ? Shape() : Shape(&required(shape, "shape"), shape + rank);

    // The rest of the graph was optimised for what the operator promised.
    if (static_cast<const api::Operator*>(call->call.node.schema)->definition.keeps_type != 0) {
      const Tensor& first = call->call.input(0);
      if (type != first.dtype() || sizes != first.shape()) {
        reject("with keeps_type, output {} must be {}, not {}", index, describe(first),
               describe(type, sizes));
      }
    }
    check_memory(byte_count(type, sizes), call->call.memory_limit, "its result");
    return call->outputs[index] = Tensor::zeros(type, sizes);
  });
}

void doppio_call_fail(doppio_call* call, const char* message) {
  if (call == nullptr) return;
  call->failure.emplace();
  doppio::api::guard([&] { *call->failure = message != nullptr ? message : "it failed"; });
}
