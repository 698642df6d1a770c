// The inline polynomials against sleef, on every instruction set that this CPU has.
#include <gtest/gtest.h>
#include <sleef.h>

#include <cmath>
#include <numbers>

#include "backends/cpu/processor.h"
#include "kernels/cpu/table.h"

namespace doppio::kernels {
namespace {

// `allowed` gives the error that is allowed at x, where the exact value is y.
template <typename Function>
void expect_accurate(Function function, double (*exact)(double), double (*allowed)(double x, double y)) {
  std::vector<float> inputs;
  for (int step = -20000; step <= 20000; ++step) inputs.push_back(static_cast<float>(step) / 1000);
  for (int exponent = -60; exponent < 0; ++exponent) inputs.push_back(std::ldexp(1.3F, exponent));

  const std::vector<const Table*> tables = cpu::runnable_kernels();
  ASSERT_FALSE(tables.empty());
  for (const Table* table : tables) {
    std::vector<float> outputs(inputs.size());
    if constexpr (std::is_same_v<Function, Unary>) {
      table->unary(function, inputs.data(), outputs.data(), std::ssize(inputs));
    } else {
      table->activate({function}, inputs.data(), outputs.data(), std::ssize(inputs));
    }
    for (size_t index = 0; index < inputs.size(); ++index) {
      const double wanted = exact(inputs[index]);
      ASSERT_NEAR(outputs[index], wanted, allowed(inputs[index], wanted))
          << table->name << " at " << inputs[index];
    }
  }
}

double sigmoid(double x) { return 1 / (1 + Sleef_exp_u10(-x)); }

// Rounding x log2(e) costs an exponential a relative error that grows with x.
TEST(Polynomials, SigmoidIsAccurateRelativeToItsValue) {
  expect_accurate(Activation::kSigmoid, sigmoid,
                  [](double x, double y) { return (4 + std::fabs(x)) * 1e-7 * y; });
}

TEST(Polynomials, TanhIsAccurateRelativeToItsValue) {
  expect_accurate(
      Activation::kTanh, [](double x) { return Sleef_tanh_u10(x); },
      [](double, double y) { return 6e-7 * std::fabs(y); });
}

TEST(Polynomials, ErfIsAccurateRelativeToItsValue) {
  expect_accurate(
      Unary::kErf, [](double x) { return Sleef_erf_u10(x); },
      [](double, double y) { return 1.5e-7 * std::fabs(y); });
}

TEST(Polynomials, GeluIsAccurateRelativeToItsArgument) {
  const auto allowed = [](double x, double) { return 4e-7 * std::fabs(x); };
  expect_accurate(
      Activation::kGelu, [](double x) { return x / 2 * Sleef_erfc_u15(-x / std::numbers::sqrt2); }, allowed);
  expect_accurate(
      Activation::kGeluTanh,
      [](double x) {
        return x / 2 * (1 + Sleef_tanh_u10(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
      },
      allowed);
}

}  // namespace
}  // namespace doppio::kernels
