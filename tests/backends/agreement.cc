#include "agreement.h"

#include <dlfcn.h>

#include <cmath>
#include <filesystem>
#include <random>

#include "backends/cpu/backend.h"
#include "core/convert.h"

#ifndef DOPPIO_MODULE_FILE
extern "C" const void* DOPPIO_MODULE_ENTRY();
#endif

namespace doppio::agreement {
namespace {

bool is_narrow(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBfloat16; }

// For a narrow type, two roundings of the result; for float32, the order of a sum of some hundred terms.
double tolerance_for(DType dtype) {
  if (dtype == DType::kFloat16) return 0x1p-10;
  if (dtype == DType::kBfloat16) return 0x1p-7;
  return dtype == DType::kFloat32 ? 4e-6 : 0;
}

}  // namespace

const Activation kRelu = {Activation::Kind::kClip, 0, INFINITY};

const Module& module() {
#ifdef DOPPIO_MODULE_FILE
#define DOPPIO_QUOTE(name) #name
#define DOPPIO_NAME_OF(macro) DOPPIO_QUOTE(macro)
  const auto build = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  void* library = dlopen((build / "lib/doppio" / DOPPIO_MODULE_FILE).c_str(), RTLD_NOW);
  if (library == nullptr) throw std::runtime_error(dlerror());
  const auto entry = reinterpret_cast<const void* (*)()>(dlsym(library, DOPPIO_NAME_OF(DOPPIO_MODULE_ENTRY)));
  return *static_cast<const Module*>(entry());
#else
  return *static_cast<const Module*>(DOPPIO_MODULE_ENTRY());
#endif
}

Tensor random(DType dtype, const Shape& shape, double low, double high) {
  static std::mt19937 generator;
  std::uniform_real_distribution<double> distribution(low, high);
  std::vector<double> values(element_count(shape));
  for (double& value : values)
    value = is_floating(dtype) ? distribution(generator) : std::trunc(distribution(generator));
  return convert(Tensor::from(values, shape), dtype);
}

Tensor floats(const std::vector<float>& values, const Shape& shape, DType dtype) {
  return convert(Tensor::from(values, shape), dtype);
}

Attributes with(Attributes attributes, const Activation& activation) {
  activation.write(attributes);
  return attributes;
}

Network single(std::string op, Attributes attributes, size_t output_count) {
  return [=](Builder& builder, const Values& inputs) {
    return builder.op(op, inputs, attributes, output_count);
  };
}

std::unique_ptr<Session> load(const Network& network, const Inputs& inputs, ModelOptions options,
                              std::optional<Place> weights) {
  Placement placement;
  const auto graph = std::make_shared<Graph>();
  Values values;
  for (const auto& [tensor, is_constant, is_state] : inputs) {
    if (!tensor) {
      values.push_back(nullptr);
    } else if (is_state) {
      values.push_back(graph->add_state("state", tensor.dtype(), tensor.shape()));
    } else if (is_constant) {
      values.push_back(graph->add_constant(tensor));
      if (weights) placement.set(*values.back(), *weights);
    } else {
      values.push_back(
          graph->add_input("input", {.dtype = tensor.dtype(), .shape = unknown_dims(tensor.rank())}));
    }
  }
  const Folding folding;
  Builder builder(*graph, graph->nodes().end(), folding, "tested");
  for (Value* output : network(builder, values)) graph->add_output(output);

  std::unique_ptr<Backend> preferred = options.device == "cpu" ? nullptr : module().create(options);
  options.reference = true;
  ModelOptions plain;
  plain.reference = !weights;
  return std::make_unique<Session>(graph, options, Backends{cpu::create_backend(plain), std::move(preferred)},
                                   placement);
}

Tensors variables(const Inputs& inputs) {
  Tensors tensors;
  for (const Input& input : inputs) {
    if (input.tensor && !input.is_constant) tensors.push_back(input.tensor);
  }
  return tensors;
}

Tensors reference(const Network& network, const Inputs& inputs) {
  Inputs wide = inputs;
  for (Input& input : wide) {
    if (input.tensor && is_narrow(input.tensor.dtype()))
      input.tensor = convert(input.tensor, DType::kFloat32);
  }
  return load(network, wide, {})->run(variables(wide));
}

void expect_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  ASSERT_EQ(actual.shape(), expected.shape());
  if (!is_floating(expected.dtype())) {
    ASSERT_EQ(actual.dtype(), expected.dtype());
    ASSERT_EQ(actual.to_integers(), expected.to_integers());
    return;
  }

  const std::vector<double> found = actual.to_doubles();
  const std::vector<double> wanted = expected.to_doubles();
  double largest = 0;
  for (const double value : wanted)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  for (size_t index = 0; index < wanted.size(); ++index) {
    if (found[index] == wanted[index] || (std::isnan(found[index]) && std::isnan(wanted[index]))) continue;
    ASSERT_NEAR(found[index], wanted[index], tolerance * largest)
        << "at " << index << " of " << describe(actual);
  }
}

void AgreementTest::SetUp() {
  const DeviceInfo device = module().list_devices().front();
  if (!device.is_available) GTEST_SKIP() << device.description;
}

Tensors AgreementTest::run(const Network& network, const Inputs& inputs) {
  kernels_.clear();
  const auto observe = [&](const StepReport& step) {
    if (step.op == "Copy") return;
    kernels_.push_back(step.kernel);
    EXPECT_TRUE(step.device.starts_with(options_.device)) << step.op << " ran on " << step.device;
  };
  return load(network, inputs, options_)->run(variables(inputs), {.observe = observe});
}

void AgreementTest::expect_agreement(const Network& network, const Inputs& inputs) {
  std::string operands;
  for (const Input& input : inputs) operands += input.tensor ? describe(input.tensor) + " " : "omitted ";
  SCOPED_TRACE(operands);
  try {
    const Tensors actual = run(network, inputs);
    const Tensors expected = reference(network, inputs);
    for (size_t index = 0; index < expected.size(); ++index) {
      expect_close(actual[index], expected[index], tolerance_for(actual[index].dtype()));
    }
  } catch (const Error& error) {
    ADD_FAILURE() << error.what();
  }
}

void AgreementTest::expect_agreement(const std::string& op, const Inputs& inputs,
                                     const Attributes& attributes, size_t output_count) {
  SCOPED_TRACE(op);
  expect_agreement(single(op, attributes, output_count), inputs);
}

}  // namespace doppio::agreement
