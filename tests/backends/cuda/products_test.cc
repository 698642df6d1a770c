// Matrix products, convolution and attention.
#include <cmath>

#include <set>

#include "cuda_test.h"

namespace doppio::agreement {
namespace {

const Activation kActivations[] = {
    {}, kRelu, {Activation::Kind::kClip, 0, 1}, {Activation::Kind::kGelu}, {Activation::Kind::kGeluTanh}};

TEST_F(Cuda, MatMulBroadcastsItsBatches) {
  const std::pair<Shape, Shape> cases[] = {{{33, 17}, {17, 5}},
                                           {{64, 256}, {256, 72}},
                                           {{2, 3, 5, 8}, {8, 6}},
                                           {{5, 8}, {3, 8, 6}},
                                           {{2, 3, 9, 7}, {2, 3, 7, 5}},
                                           {{2, 1, 5, 3}, {1, 3, 3, 7}},
                                           {{2, 3, 4, 8}, {2, 1, 8, 8}},
                                           {{9}, {2, 9, 4}},
                                           {{3, 4, 9}, {9}},
                                           {{9}, {9}}};
  for (const DType dtype : float_types()) {
    for (const auto& [left, right] : cases)
      expect_agreement("MatMul", {random(dtype, left, -0.5), random(dtype, right, -0.5)});
    expect_agreement("Gemm", {random(dtype, {8, 6}), random(dtype, {5, 8}), random(dtype, {5})},
                     {{"transA", 1}, {"transB", 1}});
  }
}

TEST_F(Cuda, AProductOverNothingIsZero) {
  const Tensors result = run(single("MatMul"), {random(kFloat, {16, 0}), random(kFloat, {0, 16})});
  EXPECT_TRUE(is_identical(result[0], Tensor::zeros(kFloat, {16, 16})));
  expect_agreement("doppio.Linear", {random(kFloat, {3, 0}), random(kFloat, {0, 5}), random(kFloat, {5})});
}

TEST_F(Cuda, LinearAppliesItsEpilogue) {
  for (const DType dtype : float_types()) {
    for (const auto& [rows, depth, columns] :
         {std::array<int64_t, 3>{1, 64, 1000}, {37, 96, 40}, {5, 13, 7}}) {
      const Tensor input = random(dtype, {1, rows, depth});
      const Input weight = constant(random(dtype, {depth, columns}));
      const Input bias = constant(random(dtype, {columns}));
      const Tensor residual = random(dtype, {1, rows, columns});
      for (const Activation& activation : kActivations) {
        SCOPED_TRACE(static_cast<int>(activation.kind));
        expect_agreement("doppio.Linear", {input, weight}, with({}, activation));
        expect_agreement("doppio.Linear", {input, weight, bias, residual}, with({}, activation));
        expect_agreement("doppio.Linear", {input, random(dtype, {columns, depth}), bias},
                         with({{"transposed", 1}}, activation));
      }
      expect_agreement("doppio.Linear", {input, weight, bias, random(dtype, {rows, 1})}, with({}, kRelu));
      expect_agreement("doppio.Linear", {input, weight, {}, random(dtype, {2, 1, 1})});
    }
  }
}

TEST_F(Cuda, ConvolutionsAgreeOnEveryPath) {
  struct Case {
    Shape input;
    Shape weight;
    Attributes attributes;
  };
  const Attribute padded("pads", Integers{1, 1, 1, 1});
  const Attribute strided("strides", Integers{2, 2});
  const Case cases[] = {
      {{2, 7, 7, 32}, {24, 32, 1, 1}, {}},
      {{1, 7, 6, 5}, {3, 5, 1, 1}, {}},
      {{1, 14, 14, 64}, {32, 64, 1, 1}, {strided}},
      {{2, 14, 13, 32}, {64, 32, 3, 3}, {padded}},
      {{1, 9, 9, 10}, {7, 10, 3, 2}, {{"pads", Integers{0, 1, 2, 0}}, {"dilations", Integers{2, 1}}}},
      {{1, 30, 30, 3}, {16, 3, 7, 7}, {strided, {"pads", Integers{3, 3, 3, 3}}}},
      {{2, 9, 8, 24}, {24, 1, 3, 3}, {padded, strided, {"group", 24}}},
      {{1, 9, 8, 5}, {5, 1, 3, 3}, {{"dilations", Integers{2, 2}}, {"group", 5}}},
      {{1, 8, 8, 16}, {32, 8, 3, 3}, {padded, {"group", 2}}},
      {{1, 5, 5, 3}, {6, 1, 3, 3}, {{"group", 3}}},
      {{1, 5, 5, 6}, {4, 3, 1, 1}, {{"group", 2}}},
      {{2, 20, 16}, {8, 16, 5}, {{"auto_pad", "SAME_UPPER"}}}};
  for (const DType dtype : float_types()) {
    for (const auto& [shape, weight_shape, attributes] : cases) {
      Inputs inputs = {random(dtype, shape), constant(random(dtype, weight_shape))};
      expect_agreement("doppio.Conv", inputs, attributes);
      const Shape output = reference(single("doppio.Conv", attributes), inputs)[0].shape();
      for (const Input& addend : {constant(random(dtype, {weight_shape[0]})), Input(random(dtype, output))}) {
        inputs.push_back(addend);
        expect_agreement("doppio.Conv", inputs, with(attributes, kRelu));
        expect_agreement("doppio.Conv", inputs, with(attributes, {Activation::Kind::kHardSwish}));
      }
    }
  }
}

TEST_F(Cuda, ConvolutionIsCudnnsIfItIsBuiltIn) {
  run(single("doppio.Conv"), {random(kHalf, {1, 16, 16, 64}), constant(random(kHalf, {64, 64, 3, 3}))});
  EXPECT_MENTIONS(kernels_.at(0), DOPPIO_USE_CUDNN ? "cudnn" : "unfold");
}

TEST_F(Cuda, ALargeFloat32ConvolutionAgrees) {
  const Attributes attributes = with({{"pads", Integers{1, 1, 1, 1}}}, kRelu);
  expect_agreement("doppio.Conv",
                   {random(kFloat, {4, 90, 90, 16}), constant(random(kFloat, {4, 16, 3, 3})),
                    constant(random(kFloat, {4})), random(kFloat, {4, 90, 90, 4})},
                   attributes);
  EXPECT_MENTIONS(kernels_.at(0), DOPPIO_USE_CUDNN ? "cudnn" : "unfold");
}

TEST_F(Cuda, DilatedSamePaddingIsRight) {
  const Tensors result = run(single("doppio.Conv", {{"dilations", Integers{3}}, {"auto_pad", "SAME_UPPER"}}),
                             {floats({1, 2, 3, 4, 5}, {1, 5, 1}), constant(floats({1, 10}, {1, 1, 2}))});
  EXPECT_EQ(result[0].to_floats(), (std::vector<float>{30, 41, 52, 3, 4}));
}

// TF32 keeps 10 bits of each factor, so it takes 1 + 2^-12 for 1.
TEST_F(Cuda, Tf32IsUsedOnlyWhenAskedFor) {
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

Attributes attention(const Integers& permutation, bool zero_nan = false) {
  return {{"query_perm", permutation},  {"key_perm", permutation}, {"value_perm", permutation},
          {"output_perm", permutation}, {"scale", 0.25F},          {"zero_nan", int{zero_nan}}};
}

TEST_F(Cuda, AttentionTakesAnyLengthsAndMasks) {
  const Attributes projections = attention({0, 2, 1, 3});
  for (const DType dtype : float_types()) {
    for (const auto& [queries, keys, depth, value_depth] : {std::array<int64_t, 4>{1, 1, 32, 32},
                                                            {9, 9, 32, 32},
                                                            {128, 128, 64, 64},
                                                            {70, 197, 64, 64},
                                                            {17, 65, 128, 128},
                                                            {33, 31, 80, 24}}) {
      const Inputs inputs = {random(dtype, {2, queries, 3, depth}), random(dtype, {2, keys, 3, depth}),
                             random(dtype, {2, keys, 3, value_depth}, -0.5)};
      for (const Input& mask : {Input(), Input(random(kFloat, {2, 1, 1, keys}, -4, 4)),
                                Input(random(dtype, {3, queries, keys}, -4, 4))}) {
        expect_agreement("doppio.Attention", {inputs[0], inputs[1], inputs[2], mask}, projections);
        if (dtype != DType::kBfloat16) {
          EXPECT_EQ(kernels_.back(), "attention");
        }
      }
    }
    expect_agreement(
        "doppio.Attention",
        {random(dtype, {2, 4, 5, 16}), random(dtype, {2, 1, 40, 16}), random(dtype, {1, 1, 40, 16}, 0)},
        attention({0, 1, 2, 3}));
  }
}

TEST_F(Cuda, AttentionSkipsOnlyTheMasksThatAreZero) {
  constexpr int64_t kKeys = 200;
  for (const int64_t hidden : {0, 63, 64, 130, 199}) {
    std::vector<float> mask(kKeys * 2 * 5);
    mask[kKeys * 7 + hidden] = 5;
    expect_agreement("doppio.Attention",
                     {random(kHalf, {2, 2, 5, 64}), random(kHalf, {2, 2, kKeys, 64}),
                      random(kHalf, {2, 2, kKeys, 64}, 0), floats(mask, {2, 1, 5, kKeys})},
                     attention({0, 1, 2, 3}));
  }
}

TEST_F(Cuda, ProjectionsOfOneInputAreOneProductThatAttentionReadsInPlace) {
  const Network network = [](Builder& builder, const Values& in) {
    Values heads;
    for (size_t index = 1; index <= 3; ++index) {
      heads.push_back(builder.reshape(
          builder.op("doppio.Linear", {in[0], in[index], index == 2 ? in[4] : nullptr}), {2, 9, 2, 32}));
    }
    return Values{builder.op("doppio.Attention", heads, attention({0, 2, 1, 3}))};
  };
  const auto weight = [] { return constant(random(kFloat, {24, 64}, -0.3, 0.3)); };
  expect_agreement(
      network, {random(kFloat, {2, 9, 24}), weight(), weight(), weight(), constant(random(kFloat, {64}))});
  EXPECT_EQ(kernels_, (std::vector<std::string>{"cublaslt", "attention"}));
}

// The names of the kernels that an engine might choose for one node, each of which is held to the plain one.
std::set<std::string> check_variants(const Network& network, const Inputs& inputs,
                                     const ModelOptions& options) {
  constexpr int kMoreThanAnyHas = 20;
  const auto timed = load(network, inputs, options);
  timed->environment().tuning().start_timing([](double) {});
  timed->run(variables(inputs));
  Tuning::Findings findings = timed->environment().tuning().findings();
  EXPECT_EQ(findings.choices.size(), 1U);

  const Tensor expected = reference(network, inputs)[0];
  std::set<std::string> names;
  for (int variant = 0; variant < kMoreThanAnyHas; ++variant) {
    SCOPED_TRACE(variant);
    for (auto& [kind, sizes] : findings.choices) sizes.begin()->second.variant = variant;
    const auto session = load(network, inputs, options);
    session->environment().tuning().adopt(findings);
    const auto observe = [&](const StepReport& step) { names.insert(step.kernel); };
    expect_close(session->run(variables(inputs), {.observe = observe})[0], expected, kHalfTolerance);
  }
  return names;
}

TEST_F(Cuda, EveryVariantThatAnEngineMayChooseAgrees) {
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

TEST_F(Cuda, AttentionOfAnOddDepthIsExpandedOnTheGpu) {
  for (const DType dtype : {kFloat, kHalf}) {
    expect_agreement("doppio.Attention",
                     {random(dtype, {1, 2, 5, 7}), random(dtype, {1, 2, 30, 7}),
                      random(dtype, {1, 2, 30, 7}, 0), random(kFloat, {30})},
                     attention({0, 1, 2, 3}, true));
  }
}

TEST_F(Cuda, AttentionTreatsMaskedRowsAsSoftmaxDoes) {
  // The first row sees only its last key, which is in a later tile. The others see none.
  constexpr int64_t kKeys = 100;
  std::vector<float> mask(3 * kKeys, -INFINITY);
  mask[kKeys - 1] = 0;
  std::fill_n(mask.begin() + kKeys, kKeys, std::numeric_limits<float>::lowest());
  for (const DType dtype : {kFloat, kHalf}) {
    for (const bool zero_nan : {false, true}) {
      expect_agreement("doppio.Attention",
                       {random(dtype, {1, 1, 3, 32}), random(dtype, {1, 1, kKeys, 32}),
                        random(dtype, {1, 1, kKeys, 32}), floats(mask, {3, kKeys})},
                       attention({0, 1, 2, 3}, zero_nan));
    }
  }
}

}  // namespace
}  // namespace doppio::agreement
