// The functions of kernels/vulkan/math.glsl, against the C library's.
#include <cmath>

#include "../gpu/gpu_test.h"

namespace doppio::agreement {
namespace {

// Both signs of every size from 2^-30 to 2^largest, and the special numbers.
std::vector<float> spread(int largest) {
  std::vector<float> numbers = {0, 1, -1, 2, -2, 0.5, INFINITY, -INFINITY, NAN};
  for (const float exponent : random(kFloat, {2000}, -30, largest).to_floats())
    numbers.push_back(std::exp2(exponent) * (numbers.size() % 2 == 0 ? 1.0F : -1.0F));
  return numbers;
}

// Unlike expect_close(), it holds each number to its own size.
void expect_near(float found, double wanted, double tolerance) {
  if (const auto rounded = static_cast<float>(wanted); std::isnan(rounded)) {
    ASSERT_TRUE(std::isnan(found)) << found;
  } else if (std::isinf(rounded)) {
    ASSERT_EQ(found, rounded);
  } else {
    ASSERT_NEAR(found, wanted, tolerance * std::abs(wanted) + 1e-37);
  }
}

TEST_F(Gpu, FunctionsOfOneNumberAreRightOverTheirWholeRange) {
  struct Case {
    const char* op;
    double (*function)(double);
    int largest;
  };
  const Case cases[] = {{"Acos", std::acos, 1},     {"Acosh", std::acosh, 100}, {"Asin", std::asin, 1},
                        {"Asinh", std::asinh, 100}, {"Atan", std::atan, 100},   {"Atanh", std::atanh, 1},
                        {"Cos", std::cos, 127},     {"Cosh", std::cosh, 3},     {"Erf", std::erf, 5},
                        {"Exp", std::exp, 3},       {"Log", std::log, 127},     {"Sin", std::sin, 127},
                        {"Sinh", std::sinh, 3},     {"Sqrt", std::sqrt, 127},   {"Tan", std::tan, 127},
                        {"Tanh", std::tanh, 8}};
  for (const auto& [op, function, largest] : cases) {
    const std::vector<float> x = spread(largest);
    const std::vector<float> y = run(single(op), {Tensor::from(x)})[0].to_floats();
    for (size_t index = 0; index < x.size() && !HasFatalFailure(); ++index) {
      SCOPED_TRACE(text("{}({})", op, x[index]));
      expect_near(y[index], function(x[index]), 2e-6);
    }
  }
}

TEST_F(Gpu, PowersAndRemaindersFollowC) {
  const std::vector<float> x = spread(30);
  const std::vector<float> y = {0, 1, -1, 2, 3, -3, 0.5, -0.37F, 2.5, 101, INFINITY, -INFINITY, NAN};
  const Inputs inputs = {floats(x, {std::ssize(x), 1}), Tensor::from(y)};
  const std::vector<float> powers = run(single("Pow"), inputs)[0].to_floats();
  const std::vector<float> remainders = run(single("Mod", {{"fmod", 1}}), inputs)[0].to_floats();
  for (size_t index = 0; index < powers.size() && !HasFatalFailure(); ++index) {
    const double left = x[index / y.size()];
    const double right = y[index % y.size()];
    SCOPED_TRACE(text("{} and {}", left, right));
    expect_near(powers[index], std::pow(left, right), right == 101 ? 2e-5 : 2e-6);
    expect_near(remainders[index], std::fmod(left, right), 0);
  }
}

// A reciprocal's error would make Floor and Round give another integer.
TEST_F(Gpu, ExactQuotientsAndRootsAreExact) {
  std::vector<float> roots;
  std::vector<float> squares;
  for (int root = 1; root < 4000; ++root)
    squares.push_back(roots.emplace_back(root) * static_cast<float>(root));
  EXPECT_EQ(run(single("Div"), {Tensor::from(squares), Tensor::from(roots)})[0].to_floats(), roots);
  EXPECT_EQ(run(single("Sqrt"), {Tensor::from(squares)})[0].to_floats(), roots);
}

TEST_F(Gpu, NarrowingRoundsToTheNearest) {
  const Inputs inputs = {Tensor::from(spread(20))};
  for (const DType dtype : {kHalf, DType::kBfloat16}) {
    const Network there_and_back = [&](Builder& builder, const Values& in) {
      return Values{builder.cast(builder.cast(in[0], dtype), kFloat),
                    builder.cast(builder.op("Neg", in), dtype)};
    };
    const Tensors actual = run(there_and_back, inputs);
    const Tensors expected = reference(there_and_back, inputs);
    expect_close(actual[0], expected[0], 0);
    expect_close(actual[1], expected[1], 0);
  }
}

}  // namespace
}  // namespace doppio::agreement
