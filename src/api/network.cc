// doppio_network.
#include <doppio/network.h>

#include <deque>

#include "api/signature.h"
#include "core/pending_file.h"
#include "nn/named_layers.h"

struct doppio_value {
  doppio_value(const doppio_network* network, doppio::Value* given, const doppio::Port& described)
      : owner(network), value(given), port({described}) {}

  const doppio_network* owner;
  doppio::Value* value;
  doppio::api::Ports port;
};

struct doppio_network {
  explicit doppio_network(uint64_t seed) : definition(seed) {}

  const doppio_value* hand_out(doppio::Value* value) {
    return &values.emplace_back(this, value, definition.port_of(value));
  }

  doppio::nn::Definition definition;
  std::deque<doppio_value> values;
};

namespace doppio::api {
namespace {

// Attributes that are floats wherever they occur, so that whole numbers may be given for them.
constexpr std::string_view kRealAttributes[] = {
    "alpha", "beta", "bias",     "cubic_coeff_a", "epsilon", "extrapolation_value", "gamma", "high", "lambd",
    "low",   "mean", "momentum", "rate",          "scale",   "spatial_scale"};

Tensor copy_of(const doppio_tensor* given) {
  const Tensor& tensor = required(given, "tensor").value;
  if (tensor.device() != nullptr) reject("a network's tensors must be on the host");
  return tensor.clone();
}

Attribute read_attribute(const std::string& name, const Tensor& tensor) {
  if (name == "value") return {name, tensor};
  const DType dtype = tensor.dtype();
  const bool is_whole = is_integer(dtype) || dtype == DType::kBool;
  if (tensor.rank() > 1 || !(is_whole || is_floating(dtype) || dtype == DType::kString))
    reject("\"{}\" must be a number, a string or a list of them, but is {}", name, describe(tensor));

  const auto one_or_all = [&](const auto& elements) {
    return tensor.rank() == 0 ? Attribute(name, elements[0]) : Attribute(name, elements);
  };
  if (dtype == DType::kString) {
    Attribute::Strings strings;
    for (int64_t index = 0; index < tensor.size(); ++index) strings.emplace_back(tensor.string(index));
    return one_or_all(strings);
  }
  const bool is_real = !is_whole || std::ranges::count(kRealAttributes, std::string_view(name)) > 0;
  return is_real ? one_or_all(tensor.to_floats()) : one_or_all(tensor.to_integers());
}

Attributes read_attributes(const doppio_attribute* given, size_t count) {
  Attributes attributes;
  for (size_t index = 0; index < count; ++index) {
    const doppio_attribute& entry = (&required(given, "list of attributes"))[index];
    const std::string name = &required(entry.name, "attribute's name");
    if (attributes.has(name)) reject("\"{}\" is given twice", name);
    attributes.set(read_attribute(name, copy_of(entry.value)));
  }
  return attributes;
}

Values read_values(const doppio_network* network, const doppio_value* const* values, size_t count) {
  Values operands;
  for (size_t index = 0; index < count; ++index) {
    const doppio_value* value = (&required(values, "list of inputs"))[index];
    if (value != nullptr && value->owner != network) reject("a value belongs to another network");
    operands.push_back(value != nullptr ? value->value : nullptr);
  }
  return operands;
}

doppio_status add_value(doppio_network* network, const doppio_value** value,
                        FunctionRef<Value*(nn::Definition&)> add) {
  return guard([&] {
    const doppio_value*& result = required(value, "result");
    Value* added = add(required(network, "network").definition);
    result = network->hand_out(added);
  });
}

}  // namespace
}  // namespace doppio::api

using doppio::api::add_value;
using doppio::api::guard;
using doppio::api::required;
using doppio::nn::Definition;

doppio_status doppio_network_create(const doppio_network_options* options, doppio_network** network) {
  return guard([&] {
    doppio_network*& result = required(network, "result");
    result = new doppio_network(doppio::api::read_options(options).seed);
  });
}

void doppio_network_release(doppio_network* network) { delete network; }

const doppio_port* doppio_value_port(const doppio_value* value) {
  return value != nullptr ? value->port.view(0) : nullptr;
}

doppio_status doppio_network_add_input(doppio_network* network, const char* name, doppio_dtype dtype,
                                       const int64_t* shape, const char* const* dim_names, size_t rank,
                                       const doppio_value** value) {
  return add_value(network, value, [&](Definition& definition) {
    doppio::Shape sizes;
    std::vector<std::string> names;
    for (size_t axis = 0; axis < rank; ++axis) {
      sizes.push_back((&required(shape, "shape"))[axis]);
      names.emplace_back(dim_names != nullptr && dim_names[axis] != nullptr ? dim_names[axis] : "");
    }
    return definition.add_input(&required(name, "name"), doppio::dtype_from_onnx(dtype), sizes, names);
  });
}

doppio_status doppio_network_add_constant(doppio_network* network, const doppio_tensor* tensor,
                                          const doppio_value** value) {
  return add_value(network, value, [&](Definition& definition) {
    return definition.add_constant(doppio::api::copy_of(tensor));
  });
}

doppio_status doppio_network_add_parameter(doppio_network* network, const char* name,
                                           const doppio_tensor* tensor, const doppio_value** value) {
  return add_value(network, value, [&](Definition& definition) {
    return definition.add_parameter(&required(name, "name"), doppio::api::copy_of(tensor));
  });
}

doppio_status doppio_network_add_operator(doppio_network* network, const char* op,
                                          const doppio_value* const* inputs, size_t input_count,
                                          const doppio_attribute* attributes, size_t attribute_count,
                                          const doppio_value** outputs, size_t output_count) {
  using namespace doppio::api;
  return guard([&] {
    required(outputs, "list of outputs");
    Definition& definition = required(network, "network").definition;
    const doppio::Values results =
        definition.add_operator(&required(op, "operator"), read_values(network, inputs, input_count),
                                read_attributes(attributes, attribute_count), output_count);
    for (size_t index = 0; index < output_count; ++index) outputs[index] = network->hand_out(results[index]);
  });
}

doppio_status doppio_network_add_layer(doppio_network* network, const char* kind,
                                       const doppio_value* const* inputs, size_t input_count,
                                       const doppio_attribute* options, size_t option_count,
                                       const doppio_value** output) {
  using namespace doppio::api;
  return add_value(network, output, [&](Definition& definition) {
    return add_layer(definition, &required(kind, "kind"), read_values(network, inputs, input_count),
                     read_attributes(options, option_count));
  });
}

doppio_status doppio_network_add_output(doppio_network* network, const char* name,
                                        const doppio_value* value) {
  return guard([&] {
    Definition& definition = required(network, "network").definition;
    required(value, "value");
    definition.add_output(&required(name, "name"), doppio::api::read_values(network, &value, 1)[0]);
  });
}

doppio_status doppio_network_save(const doppio_network* network, const char* path) {
  return guard([&] {
    const std::string bytes = required(network, "network").definition.serialize();
    doppio::write_file(&required(path, "path"), {doppio::bytes_of(bytes)});
  });
}
