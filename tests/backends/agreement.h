// Holds a module's back end to the CPU's plain kernels.
#pragma once

#include <gtest/gtest.h>

#include "graph/activation.h"
#include "runtime/session.h"

namespace doppio::agreement {

// The module that this test program is linked for.
const Module& module();

struct Input {
  Input() = default;  // Omitted.
  Input(Tensor value, bool constant = false) : tensor(std::move(value)), is_constant(constant) {}

  Tensor tensor = {};
  bool is_constant = false;
  bool is_state = false;  // Then only the tensor's type and shape matter.
};

using Inputs = std::vector<Input>;

inline Input constant(Tensor tensor) { return {std::move(tensor), true}; }
inline Input state(DType dtype, const Shape& shape) {
  Input input = constant(Tensor::allocate(dtype, shape));
  input.is_state = true;
  return input;
}
inline Input integers(const Integers& values) { return constant(Tensor::from(values)); }

// Uniform in [low, high), and truncated for integers. Each call gives other numbers.
Tensor random(DType dtype, const Shape& shape, double low = -1, double high = 1);
Tensor floats(const std::vector<float>& values, const Shape& shape, DType dtype = DType::kFloat32);

// The attributes of a fused operator, with an activation.
Attributes with(Attributes attributes, const Activation& activation);
extern const Activation kRelu;

using Network = std::function<Values(Builder&, const Values& inputs)>;
Network single(std::string op, Attributes attributes = {}, size_t output_count = 1);

// A session on `options.device`, without the shared passes. Its inputs are those that are not constant.
std::unique_ptr<Session> load(const Network& network, const Inputs& inputs, ModelOptions options,
                              std::optional<Place> weights = {});
Tensors variables(const Inputs& inputs);

// The plain kernels' answer, computed in float32 where the inputs are narrower.
Tensors reference(const Network& network, const Inputs& inputs);

// The error may be `tolerance` times the largest finite expected magnitude. NaNs and infinities must match.
void expect_close(const Tensor& actual, const Tensor& expected, double tolerance);

class AgreementTest : public testing::Test {
 protected:
  explicit AgreementTest(const char* device) { options_.device = device; }

  // Skips the test if the device is not there.
  void SetUp() override;

  // Runs on the device, and fails if any step is left to the CPU.
  Tensors run(const Network& network, const Inputs& inputs);

  void expect_agreement(const Network& network, const Inputs& inputs);
  void expect_agreement(const std::string& op, const Inputs& inputs, const Attributes& attributes = {},
                        size_t output_count = 1);

  ModelOptions options_;
  std::vector<std::string> kernels_;  // Of the last run, without its copies.
};

}  // namespace doppio::agreement
