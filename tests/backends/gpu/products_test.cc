// Matrix products, convolution and attention.
#include <cmath>

#include "core/convert.h"
#include "products.h"

namespace doppio::agreement {
namespace {

const Activation kActivations[] = {
    {}, kRelu, {Activation::Kind::kClip, 0, 1}, {Activation::Kind::kGelu}, {Activation::Kind::kGeluTanh}};

TEST_F(Gpu, MatMulBroadcastsItsBatches) {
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

TEST_F(Gpu, AProductOverNothingIsZero) {
  const Tensors result = run(single("MatMul"), {random(kFloat, {16, 0}), random(kFloat, {0, 16})});
  EXPECT_TRUE(is_identical(result[0], Tensor::zeros(kFloat, {16, 16})));
  expect_agreement("doppio.Linear", {random(kFloat, {3, 0}), random(kFloat, {0, 5}), random(kFloat, {5})});
}

TEST_F(Gpu, LinearAppliesItsEpilogue) {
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

TEST_F(Gpu, ConvolutionsAgreeOnEveryPath) {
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

// The bias takes the product away, all but its last bit.
TEST_F(Gpu, AProductIsNotRoundedBeforeItsBias) {
  for (const DType dtype : float_types()) {
    const auto repeated = [&](const std::vector<float>& row, const Shape& shape) {
      std::vector<float> elements(element_count(shape));
      for (size_t index = 0; index < elements.size(); ++index) elements[index] = row[index % row.size()];
      return convert(Tensor::from(elements, shape), dtype);
    };
    for (const int64_t columns : {3, 8}) {
      const Input x(repeated({1, 0x1p-12F, 0, 0, 0}, {1, 7, 6, 5}));
      const Input bias = constant(repeated({-1}, {columns}));
      expect_agreement("doppio.Conv", {x, constant(repeated({1}, {columns, 5, 1, 1})), bias});
      expect_agreement("doppio.Linear", {x, constant(repeated({1}, {5, columns})), bias});
    }
  }
}

TEST_F(Gpu, ALargeFloat32ConvolutionAgrees) {
  const Attributes attributes = with({{"pads", Integers{1, 1, 1, 1}}}, kRelu);
  expect_agreement("doppio.Conv",
                   {random(kFloat, {4, 90, 90, 16}), constant(random(kFloat, {4, 16, 3, 3})),
                    constant(random(kFloat, {4})), random(kFloat, {4, 90, 90, 4})},
                   attributes);
  EXPECT_EQ(kernels_.size(), 1U);
}

TEST_F(Gpu, DilatedSamePaddingIsRight) {
  const Tensors result = run(single("doppio.Conv", {{"dilations", Integers{3}}, {"auto_pad", "SAME_UPPER"}}),
                             {floats({1, 2, 3, 4, 5}, {1, 5, 1}), constant(floats({1, 10}, {1, 1, 2}))});
  EXPECT_EQ(result[0].to_floats(), (std::vector<float>{30, 41, 52, 3, 4}));
}

TEST_F(Gpu, AttentionTakesAnyLengthsAndMasks) {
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

TEST_F(Gpu, AttentionSkipsOnlyTheMasksThatAreZero) {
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

TEST_F(Gpu, ProjectionsOfOneInputAreOneProductThatAttentionReadsInPlace) {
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
  EXPECT_EQ(kernels_, (std::vector<std::string>{is_cuda() ? "cublaslt" : "product", "attention"}));
}

TEST_F(Gpu, AttentionOfAnOddDepthIsExpandedOnTheGpu) {
  for (const DType dtype : {kFloat, kHalf}) {
    expect_agreement("doppio.Attention",
                     {random(dtype, {1, 2, 5, 7}), random(dtype, {1, 2, 30, 7}),
                      random(dtype, {1, 2, 30, 7}, 0), random(kFloat, {30})},
                     attention({0, 1, 2, 3}, true));
  }
}

TEST_F(Gpu, AttentionTreatsMaskedRowsAsSoftmaxDoes) {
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
