// Our own kernels for convolutions and dense products, and the rules that suit attention to its kernels.
#include "../gpu/products.h"

namespace doppio::agreement {
namespace {

using enum Activation::Kind;

const Attribute kPadded("pads", Integers{1, 1, 1, 1});

// The rules need sizes that are known when a model loads.
Network sized(const Inputs& inputs, const Network& network) {
  return [=](Builder& builder, Values values) {
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (!inputs[index].is_constant)
        values[index] = builder.reshape(values[index], inputs[index].tensor.shape());
    }
    return network(builder, values);
  };
}

class OwnProducts : public Gpu {
 protected:
  void expect_sized(const Network& network, const Inputs& inputs) {
    expect_agreement(sized(inputs, network), inputs);
  }

  void expect_dense_among(const std::set<std::string>& names) const {
    const bool is_hopper =
        module().list_devices().front().description.find("capability 9.0") != std::string::npos &&
        std::string_view(DOPPIO_CUDA_ARCHS).find("9.0") != std::string::npos;
    EXPECT_EQ(names.contains("dense") && names.contains("dense narrow"), is_hopper);
  }
};

TEST_F(OwnProducts, DepthwiseStripsAgreeAtEveryEdge) {
  const std::tuple<Shape, Shape, Attributes> cases[] = {
      {{2, 9, 19, 136}, {136, 1, 3, 3}, {kPadded}},
      {{1, 11, 17, 24}, {24, 1, 5, 5}, {{"pads", Integers{2, 1, 0, 2}}, {"strides", Integers{2, 2}}}},
      {{1, 8, 5, 256}, {256, 1, 7, 7}, {{"pads", Integers{3, 3, 3, 3}}}},
      {{1, 12, 23, 8}, {8, 1, 2, 4}, {{"dilations", Integers{3, 1}}, {"strides", Integers{3, 2}}}},
      {{3, 50, 16}, {16, 1, 31}, {{"auto_pad", "SAME_UPPER"}}}};
  for (const DType dtype : {kFloat, kHalf}) {
    for (auto [shape, weight, attributes] : cases) {
      SCOPED_TRACE(describe(weight));
      attributes.set({"group", weight[0]});
      const Network network = single("doppio.Conv", with(attributes, {kSwish, 1}));
      Inputs inputs = {random(dtype, shape), constant(random(dtype, weight)),
                       constant(random(dtype, {weight[0]}))};
      inputs.emplace_back(random(dtype, reference(network, inputs)[0].shape()));
      EXPECT_EQ(check_variants(network, inputs, options_),
                (std::set<std::string>{"depthwise", "depthwise strips", "download", "upload"}));
    }
  }
}

TEST_F(OwnProducts, ADepthwiseConvolutionMayHaveAMultiplierOrOneTap) {
  for (const DType dtype : float_types()) {
    const Tensor image = random(dtype, {8, 40, 40, 32});
    expect_sized(single("doppio.Conv", {{"group", 32}, kPadded}),
                 {image, constant(random(dtype, {64, 1, 3, 3}))});
    EXPECT_EQ(kernels_.back(), "depthwise strips");
    expect_sized(single("doppio.Conv", with({{"group", 32}}, {kHardSwish})),
                 {image, constant(random(dtype, {32, 1, 1, 1})), constant(random(dtype, {32})),
                  random(dtype, image.shape())});
    EXPECT_EQ(kernels_, std::vector<std::string>{"generated"});
  }
}

TEST_F(OwnProducts, ADenseProductTakesRaggedSizesAndEitherLayoutOfWeights) {
  for (const auto& [rows, depth, columns] : {std::array<int64_t, 3>{333, 328, 200}, {2100, 32, 56}}) {
    for (const bool is_transposed : {false, true}) {
      expect_dense_among(check_variants(
          single("doppio.Linear", with({{"transposed", int{is_transposed}}}, kRelu)),
          {random(kHalf, {rows, depth}),
           constant(random(kHalf, is_transposed ? Shape{columns, depth} : Shape{depth, columns})),
           constant(random(kHalf, {columns})), random(kHalf, {rows, columns})},
          options_));
    }
  }
}

TEST_F(OwnProducts, ADenseProductReadsAnImagesWindows) {
  const std::tuple<Shape, Shape, Attributes> cases[] = {
      {{6, 14, 13, 72}, {40, 72, 3, 3}, {kPadded}},
      {{3, 31, 30, 32},
       {24, 32, 3, 2},
       {{"pads", Integers{0, 1, 2, 0}}, {"strides", Integers{2, 3}}, {"dilations", Integers{2, 1}}}},
      {{2, 24, 24, 64}, {16, 64, 1, 1}, {{"strides", Integers{2, 2}}}},
      {{3, 700, 32}, {32, 32, 7}, {{"pads", Integers{9, 9}}, {"dilations", Integers{3}}}}};
  for (const auto& [shape, weight, attributes] : cases) {
    SCOPED_TRACE(describe(weight));
    expect_dense_among(check_variants(single("doppio.Conv", attributes),
                                      {random(kHalf, shape), constant(random(kHalf, weight))}, options_));
  }
}

// There are more tiles than blocks, and the sums reach both tails of each activation.
TEST_F(OwnProducts, ALargeProductEndsInAnyActivation) {
  for (const DType dtype : float_types()) {
    const Inputs inputs = {random(dtype, {27000, 8}, -3, 3), constant(random(dtype, {8, 136})),
                           constant(random(dtype, {136}))};
    for (const Activation& activation : {Activation{kGelu}, Activation{kGeluTanh}, Activation{kSwish, 1.7F},
                                         Activation{kSigmoid}, Activation{kHardSwish}}) {
      SCOPED_TRACE(static_cast<int>(activation.kind));
      expect_agreement("doppio.Linear", inputs, with({}, activation));
    }
  }
}

TEST_F(OwnProducts, OddNumbersOfColumnsArePadded) {
  const Input bias = constant(random(kHalf, {45}));
  expect_agreement("doppio.Linear", {random(kHalf, {9, 16}), constant(random(kHalf, {16, 45})), bias});
  EXPECT_EQ(kernels_.size(), 2U);
  expect_agreement("doppio.Linear", {random(kHalf, {9, 16}), constant(random(kHalf, {45, 16}))},
                   {{"transposed", 1}});
  expect_agreement("doppio.Conv", {random(kHalf, {2, 5, 5, 3}), constant(random(kHalf, {45, 3, 3, 3})), bias},
                   with({}, kRelu));
}

TEST_F(OwnProducts, AttentionReadsHeadsThatArePickedFromOneProjection) {
  for (const std::string_view op : {"Gather", "Slice", "Split"}) {
    SCOPED_TRACE(op);
    const Network network = [op](Builder& builder, const Values& in) {
      Value* packed = builder.transpose(in[0], {2, 0, 3, 1, 4});
      Values heads = op == "Split" ? builder.op(op, {packed, builder.integers({1, 1, 1})}, {}, 3) : Values(3);
      for (int64_t index = 0; index < 3; ++index) {
        Value*& own = heads[index];
        if (op == "Slice")
          own = builder.op(
              op, {packed, builder.integers({index}), builder.integers({index + 1}), builder.integers({0})});
        own = op == "Gather"
                  ? builder.op(op, {packed, builder.scalar(static_cast<double>(index), DType::kInt64)})
                  : builder.op("Squeeze", {own, builder.integers({0})});
      }
      Attributes attributes = attention({0, 1, 2, 3});
      attributes.set({"output_perm", Integers{0, 2, 1, 3}});
      return Values{builder.op("doppio.Attention", heads, attributes)};
    };
    expect_sized(network, {random(kHalf, {2, 49, 3, 4, 32})});
    EXPECT_EQ(kernels_, std::vector<std::string>{"attention"});
  }
}

TEST_F(OwnProducts, HeadsOfAnOddDepthArePadded) {
  expect_sized(single("doppio.Attention", attention({0, 2, 1, 3})),
               {random(kHalf, {2, 70, 3, 36}), random(kHalf, {2, 90, 3, 36}), random(kHalf, {2, 90, 3, 20})});
  EXPECT_EQ(std::ranges::count(kernels_, "attention"), 1);
}

}  // namespace
}  // namespace doppio::agreement
