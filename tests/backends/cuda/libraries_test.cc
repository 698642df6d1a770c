// What cuBLASLt and cuDNN add.
#include "../gpu/products.h"

namespace doppio::agreement {
namespace {

TEST_F(Gpu, ConvolutionIsCudnnsIfItIsBuiltIn) {
  run(single("doppio.Conv"), {random(kHalf, {1, 16, 16, 64}), constant(random(kHalf, {64, 64, 3, 3}))});
  EXPECT_MENTIONS(kernels_.at(0), DOPPIO_USE_CUDNN ? "cudnn" : "unfold");
  run(single("doppio.Conv"), {random(kFloat, {4, 90, 90, 16}), constant(random(kFloat, {4, 16, 3, 3}))});
  EXPECT_MENTIONS(kernels_.at(0), DOPPIO_USE_CUDNN ? "cudnn" : "unfold");
}

// TF32 keeps 10 bits of each factor, so it takes 1 + 2^-12 for 1.
TEST_F(Gpu, Tf32IsUsedOnlyWhenAskedFor) {
  const auto filled = [](const Shape& shape) {
    return floats(std::vector<float>(element_count(shape), 1 + 0x1p-12F), shape);
  };
  const auto excess = [&](const char* op, const Shape& input, const Shape& weight, float terms) {
    return run(single(op), {filled(input), constant(filled(weight))})[0].to_floats()[0] / terms - 1;
  };
  EXPECT_NEAR(excess("doppio.Linear", {512, 512}, {512, 512}, 512), 0x1p-11, 0x1p-14);
  EXPECT_NEAR(excess("doppio.Conv", {12, 30, 30, 64}, {64, 64, 3, 3}, 576), 0x1p-11, 0x1p-14);

  if (!is_ampere()) return;
  options_.precision = Precision::kTf32;
  EXPECT_NEAR(excess("doppio.Linear", {512, 512}, {512, 512}, 512), 0, 0x1p-14);
  EXPECT_NEAR(excess("doppio.Conv", {12, 30, 30, 64}, {64, 64, 3, 3}, 576), 0, 0x1p-14);
}

TEST_F(Gpu, EveryVariantThatAnEngineMayChooseAgrees) {
  check_variants(single("doppio.Linear", with({}, kRelu)),
                 {random(kHalf, {130, 512}), constant(random(kHalf, {512, 96})),
                  constant(random(kHalf, {96})), random(kHalf, {130, 96})},
                 options_);
  const auto convolutions =
      check_variants(single("doppio.Conv", with({{"pads", Integers{1, 1, 1, 1}}}, kRelu)),
                     {random(kHalf, {2, 14, 14, 64}), constant(random(kHalf, {32, 64, 3, 3})),
                      constant(random(kHalf, {32})), random(kHalf, {2, 14, 14, 32})},
                     options_);
  EXPECT_TRUE(convolutions.contains("unfold+cublaslt"));
  EXPECT_EQ(convolutions.contains("cudnn fused"), DOPPIO_USE_CUDNN != 0);
  const auto attentions = check_variants(
      single("doppio.Attention", attention({0, 2, 1, 3})),
      {random(kHalf, {2, 150, 3, 64}), random(kHalf, {2, 197, 3, 64}), random(kHalf, {2, 197, 3, 64}, 0)},
      options_);
  EXPECT_EQ(attentions.contains("cudnn attention"), DOPPIO_USE_CUDNN != 0 && is_ampere());
}

}  // namespace
}  // namespace doppio::agreement
