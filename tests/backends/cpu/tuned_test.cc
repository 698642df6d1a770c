// The tuned kernels against the plain ones, at sizes on both sides of each tile and block. It runs once for
// each instruction set.
#include <cmath>

#include "backends/cpu/processor.h"
#include "kernels/cpu/table.h"
#include "test_graph.h"

namespace doppio::testing {
namespace {

class Tuned : public ::testing::Test {
  void SetUp() override {
    const char* wanted = std::getenv("DOPPIO_CPU_ISA");
    if (wanted != nullptr && std::string(wanted) != cpu::processor().isa)
      GTEST_SKIP() << "this CPU lacks " << wanted;
  }
};

TEST_F(Tuned, LinearMatchesAtEveryEdgeOfATile) {
  for (const int64_t rows : {1, 5, 6, 7, 13}) {
    for (const int64_t columns : {1, 7, 8, 17, 24, 48, 65, 90, 140, 277}) {
      for (const int64_t depth : {1, 19}) {
        const KernelCounts counts = check_against_reference([=](TestGraph& graph) -> Values {
          Value* product = graph.op(
              "Gemm", {graph.input({rows, depth}), graph.weight({columns, depth}), graph.weight({columns})},
              {{"transB", 1}});
          return {graph.op("Relu", {graph.op("Add", {product, graph.input({rows, columns})})})};
        });
        ASSERT_EQ(counts, (KernelCounts{{"gemm", 1}})) << rows << "x" << columns << "x" << depth;
      }
    }
  }
}

TEST_F(Tuned, LinearMatchesAcrossCacheBlocksWithItsResidualInPlace) {
  const KernelCounts counts = check_against_reference([](TestGraph& graph) -> Values {
    Value* residual = graph.op("Tanh", {graph.input({230, 530})});
    Value* product = graph.op("MatMul", {graph.input({230, 801}), graph.weight({801, 530})});
    return {graph.op("Neg", {graph.op("Gelu", {graph.op("Add", {product, residual})})})};
  });
  EXPECT_EQ(counts.at("gemm"), 1);
}

TEST_F(Tuned, MatMulBroadcastsBatchesAndTakesVectors) {
  const std::pair<Shape, Shape> cases[] = {
      {{2, 1, 7, 9}, {3, 9, 21}}, {{9}, {2, 9, 5}}, {{4, 3, 9}, {9}}, {{9}, {9}}, {{5, 9}, {1, 1, 9, 70}}};
  for (const auto& shapes : cases) {
    const KernelCounts counts = check_against_reference([&](TestGraph& graph) -> Values {
      return {graph.op("MatMul", {graph.input(shapes.first), graph.input(shapes.second)})};
    });
    EXPECT_TRUE(counts.contains("gemm") || counts.contains("batched_gemm"));
  }
}

struct ConvCase {
  const char* kernel;
  Shape input;
  Shape weight;
  Attributes attributes;
};

KernelCounts check_conv(const ConvCase& conv, const Tensor& input) {
  return check_against_reference([&](TestGraph& graph) -> Values {
    Value* result =
        graph.op("Conv", {graph.input(input), graph.weight(conv.weight), graph.weight({conv.weight[0]})},
                 conv.attributes);
    return {graph.op("LeakyRelu", {result})};
  });
}

TEST_F(Tuned, EachKindOfConvolutionMatches) {
  const ConvCase cases[] = {
      {"conv_1x1", {2, 19, 5, 7}, {35, 19, 1, 1}, {}},
      {"conv_1x1", {1, 6, 5, 7}, {9, 2, 1, 1}, {{"group", 3}}},
      {"conv_direct", {1, 19, 5, 7}, {35, 19, 1, 1}, {{"strides", Integers{2, 3}}}},
      {"conv_direct",
       {1, 4, 2, 2},
       {3, 4, 1, 1},
       {{"strides", Integers{2, 2}}, {"pads", Integers{1, 1, 0, 0}}}},
      {"conv_direct",
       {2, 3, 23, 20},
       {17, 3, 7, 7},
       {{"strides", Integers{2, 2}}, {"pads", Integers{3, 2, 1, 3}}}},
      {"conv_direct", {1, 130, 6, 5}, {9, 130, 3, 3}, {{"pads", Integers{1, 1, 1, 1}}}},
      {"conv_direct",
       {1, 6, 11, 9},
       {8, 3, 2, 3},
       {{"group", 2}, {"dilations", Integers{3, 2}}, {"auto_pad", "SAME_LOWER"}}},
      {"conv_direct", {2, 5, 40}, {10, 1, 4}, {{"group", 5}, {"pads", Integers{6, 5}}}},
      {"conv_direct", {2, 3, 4, 5, 6}, {5, 3, 2, 3, 2}, {{"pads", Integers{1, 0, 1, 0, 2, 1}}}},
      // Windows that are mostly padding, over several steps along the depth.
      {"conv_direct",
       {2, 300, 9, 8},
       {20, 300, 3, 3},
       {{"dilations", Integers{5, 9}}, {"pads", Integers{5, 9, 5, 9}}}},
      {"conv_direct", {1, 32, 9, 8}, {48, 16, 3, 3}, {{"group", 2}, {"pads", Integers{4, 1, 1, 4}}}},
      {"conv_direct", {2, 70, 30}, {9, 70, 11}, {{"pads", Integers{12, 5}}}},
      {"depthwise", {1, 70, 9, 15}, {70, 1, 7, 7}, {{"group", 70}, {"pads", Integers{3, 3, 3, 7}}}},
      {"depthwise", {2, 67, 7, 12}, {67, 1, 5, 5}, {{"group", 67}, {"pads", Integers{2, 5, 2, 2}}}},
      {"depthwise", {2, 21, 9, 17}, {21, 1, 3, 3}, {{"group", 21}, {"pads", Integers{1, 3, 1, 1}}}},
      {"depthwise",
       {1, 32, 14, 13},
       {32, 1, 5, 5},
       {{"group", 32}, {"strides", Integers{2, 2}}, {"pads", Integers{2, 6, 0, 2}}}},
      {"depthwise",
       {1, 3, 50},
       {3, 1, 3},
       {{"group", 3}, {"dilations", Integers{9}}, {"pads", Integers{9, 9}}}},
  };
  for (const ConvCase& conv : cases) {
    SCOPED_TRACE(describe(conv.input) + describe(conv.weight));
    EXPECT_TRUE(check_conv(conv, random_tensor(conv.input)).contains(conv.kernel));
  }
}

TEST_F(Tuned, ConvolutionsMatchWhenMostOfTheirInputIsZero) {
  const ConvCase cases[] = {
      {"conv_1x1", {2, 410, 9, 7}, {107, 410, 1, 1}, {}},
      {"conv_1x1", {1, 70, 20, 19}, {130, 35, 1, 1}, {{"group", 2}}},
      {"conv_direct", {1, 3, 30, 30}, {64, 3, 2, 2}, {}},
      {"conv_direct",
       {2, 75, 9, 11},
       {300, 75, 3, 3},
       {{"strides", Integers{2, 2}}, {"pads", Integers{1, 4, 1, 1}}}},
  };
  for (const ConvCase& conv : cases) {
    SCOPED_TRACE(describe(conv.input) + describe(conv.weight));
    const Tensor input = random_tensor(conv.input);
    for (float& element : std::span(input.data<float>(), input.size()))
      element = std::max(element - 0.6F, 0.0F);
    EXPECT_TRUE(check_conv(conv, input).contains(conv.kernel));
  }
}

TEST_F(Tuned, ADepthwiseConvolutionWithAMultiplierSlides) {
  const KernelCounts counts = check_against_reference([](TestGraph& graph) -> Values {
    Value* image = graph.op("Conv", {graph.input({2, 3, 16, 17}), graph.weight({11, 3, 1, 1})});
    return {graph.op("Conv", {image, graph.weight({33, 1, 7, 7}), graph.weight({33})},
                     {{"group", 11}, {"strides", Integers{2, 2}}, {"pads", Integers{3, 3, 3, 3}}})};
  });
  EXPECT_TRUE(counts.contains("depthwise_sliding"));
}

TEST_F(Tuned, ALinearLayerMatchesAfterARelu) {
  for (const int64_t columns : {96, 128, 200, 530}) {
    check_against_reference([=](TestGraph& graph) -> Values {
      Value* hidden = graph.op("Relu", {graph.op("Sub", {graph.input({2, 35, 450}), graph.number(0.7)})});
      return {graph.op(
          "Add", {graph.op("MatMul", {hidden, graph.weight({450, columns})}), graph.weight({columns})})};
    });
  }
}

TEST_F(Tuned, SlidingDepthwiseWindowsMatchAtEveryEdgeOfATile) {
  for (const int64_t taps : {3, 5, 7}) {
    for (const Integers& steps : {Integers{1, 1}, Integers{2, 1}, Integers{1, 3}}) {
      for (const int64_t pixels : {7, 13, 14, 22, 59}) {
        const int64_t reach = (taps - 1) * steps[1];
        const int64_t left = pixels % 2 == 0 ? reach : reach / 2;
        const int64_t right = pixels == 14 ? 0 : reach - pixels % 2;
        const int64_t width =
            (pixels * steps[1] + pixels % steps[1] - 1) * steps[0] + reach + 1 - left - right;
        const int64_t channels = pixels < 14 ? 48 : 21;
        const ConvCase conv = {"depthwise_sliding",
                               {2, channels, 4, width},
                               {channels, 1, 3, taps},
                               {{"group", channels},
                                {"strides", Integers{2, steps[0]}},
                                {"dilations", Integers{1, steps[1]}},
                                {"pads", Integers{3, left, 1, right}}}};
        SCOPED_TRACE(describe(conv.input) + describe(conv.weight) + describe(steps));
        EXPECT_TRUE(check_conv(conv, random_tensor(conv.input)).contains(conv.kernel));
      }
    }
  }
}

TEST_F(Tuned, DepthwiseWindowsMatchWhenTheirChannelsAreCopiedTogether) {
  const char* kernel = "depthwise_sliding";
  const ConvCase cases[] = {
      {kernel, {2, 1024, 3, 8}, {1024, 1, 3, 3}, {{"pads", Integers{1, 1, 1, 1}}}},
      {kernel,
       {3, 256, 9, 15},
       {256, 1, 5, 5},
       {{"pads", Integers{2, 1, 0, 2}}, {"strides", Integers{2, 2}}}},
      {kernel, {1, 384, 2, 61}, {384, 1, 7, 7}, {{"pads", Integers{3, 3, 3, 3}}}},
      {kernel,
       {1, 512, 5, 15},
       {512, 1, 5, 3},
       {{"pads", Integers{4, 2, 4, 2}}, {"dilations", Integers{2, 2}}}},
      {kernel, {2, 512, 3, 3, 9}, {512, 1, 2, 3, 3}, {{"pads", Integers{1, 1, 0, 0, 1, 1}}}}};
  for (const ConvCase& conv : cases) {
    SCOPED_TRACE(describe(conv.input) + describe(conv.weight));
    Attributes attributes = conv.attributes;
    attributes.set({"group", conv.weight[0]});
    const KernelCounts counts = check_against_reference([&](TestGraph& graph) -> Values {
      const auto convolve = [&] {
        return graph.op("Conv",
                        {graph.input(conv.input), graph.weight(conv.weight), graph.weight({conv.weight[0]})},
                        attributes);
      };
      return {graph.op("Tanh", {graph.op("Add", {convolve(), convolve()})})};
    });
    EXPECT_EQ(counts.at(conv.kernel), 2);
  }
}

TEST_F(Tuned, ThinGroupsSlideWithTheirResidual) {
  const int64_t lanes = cpu::processor().kernels->lanes;
  const int64_t most = cpu::processor().kernels->panel_width / 2;
  if (lanes == 1) GTEST_SKIP() << "no group is thinner than a scalar";
  // Groups, and each one's inputs and outputs.
  for (const Shape& groups : {Shape{1, 3, lanes}, Shape{3, 5, most}, Shape{2, 1, std::max(most - 1, lanes)},
                              Shape{9, 2, 2}, Shape{8, 4, 4}}) {
    for (const int64_t stride : {1, 2}) {
      const KernelCounts counts = check_against_reference([&](TestGraph& graph) -> Values {
        const int64_t outputs = groups[0] * groups[2];
        const auto convolve = [&] {
          return graph.op("Conv",
                          {graph.input({2, groups[0] * groups[1], 3, 4, 17 * stride}),
                           graph.weight({outputs, groups[1], 2, 3, 3}), graph.weight({outputs})},
                          {{"group", groups[0]},
                           {"strides", Integers{1, 1, stride}},
                           {"pads", Integers{1, 1, 1, 0, 1, 1}}});
        };
        return {graph.op(stride == 1 ? "Relu" : "Tanh", {graph.op("Add", {convolve(), convolve()})})};
      });
      EXPECT_EQ(counts.at("conv_sliding"), 2) << describe(groups);
    }
  }
}

TEST_F(Tuned, WinogradMatchesAndIsThereOnlyWithItsSwitch) {
  const ConvCase cases[] = {
      {"", {1, 17, 14, 14}, {16, 17, 3, 3}, {{"pads", Integers{1, 1, 1, 1}}}},
      {"", {2, 19, 29, 34}, {21, 19, 3, 3}, {{"pads", Integers{2, 0, 1, 1}}}},
  };
  for (const ConvCase& conv : cases) {
    EXPECT_EQ(check_conv(conv, random_tensor(conv.input)).contains("conv_winograd"), DOPPIO_USE_NNPACK != 0);
  }
}

TEST_F(Tuned, WinogradTakesWeightsThatChangeOnlyWithManyTiles) {
  for (const int64_t images : {1, 7}) {
    const KernelCounts counts = check_against_reference([=](TestGraph& graph) -> Values {
      return {graph.op("Conv", {graph.input({images, 75, 15, 16}), graph.input({70, 75, 3, 3})},
                       {{"pads", Integers{1, 1, 1, 1}}, {"kernel_shape", Integers{3, 3}}})};
    });
    EXPECT_EQ(counts.contains("conv_winograd"), images > 1 && DOPPIO_USE_NNPACK != 0);
  }
}

TEST_F(Tuned, AnInfinityOrNanReachesOnlyTheWindowsThatHoldIt) {
  const ConvCase conv = {"", {1, 24, 16, 16}, {16, 24, 3, 3}, {{"pads", Integers{1, 1, 1, 1}}}};
  const Tensor input = random_tensor(conv.input);
  input.data<float>()[37] = INFINITY;
  input.data<float>()[200] = NAN;
  check_conv(conv, input);
}

TEST_F(Tuned, LstmAndGruMatchInEachDirectionOnEitherSideOfABlock) {
  for (const int64_t gates : {3, 4}) {
    for (const Shape& size : {Shape{1, 1, 5}, Shape{4, 3, 70}, Shape{3, 2, 150}}) {
      for (const char* direction : {"forward", "reverse", "bidirectional"}) {
        const int64_t directions = direction[0] == 'b' ? 2 : 1;
        const int64_t units = size[2];
        const KernelCounts counts = check_against_reference([&](TestGraph& graph) -> Values {
          const auto optional = [&](const Shape& shape) {
            return size[0] != 3 ? graph.weight(shape) : nullptr;
          };
          Values inputs = {graph.input({size[0], size[1], 6}),
                           graph.weight({directions, gates * units, 6}),
                           graph.weight({directions, gates * units, units}),
                           optional({directions, 2 * gates * units}),
                           nullptr,
                           optional({directions, size[1], units})};
          if (gates == 4) inputs.push_back(optional({directions, size[1], units}));
          return graph.op(gates == 4 ? "LSTM" : "GRU", inputs,
                          {{"direction", direction}, {"hidden_size", units}, {"linear_before_reset", 1}},
                          gates - 1);
        });
        EXPECT_TRUE(counts.contains(gates == 4 ? "lstm" : "gru")) << describe(size) << direction;
      }
    }
  }
}

TEST_F(Tuned, AMeanOverPixelsMatchesInOneBlockOrSeveral) {
  for (const Shape& shape : {Shape{2, 3, 5, 19}, Shape{2, 23, 31, 37}, Shape{1, 7, 7, 1100}}) {
    const KernelCounts counts = check_against_reference([&](TestGraph& graph) -> Values {
      return {graph.op("ReduceMean", {graph.input(shape), graph.integers({1, 2})})};
    });
    EXPECT_EQ(counts, (KernelCounts{{"sum", 1}}));
  }
}

TEST_F(Tuned, AScaleAShiftAndAnActivationAreOneKernel) {
  const KernelCounts counts = check_against_reference([](TestGraph& graph) -> Values {
    Value* scaled = graph.op("Mul", {graph.input({2, 5, 9, 40}), graph.weight({1, 1, 40})});
    return {graph.op("Relu", {graph.op("Add", {scaled, graph.weight({40})})})};
  });
  EXPECT_EQ(counts, (KernelCounts{{"depthwise", 1}}));
}

TEST_F(Tuned, PoolingMatchesWithPaddingAndCeilMode) {
  for (const char* op : {"MaxPool", "AveragePool"}) {
    for (const int rounds_up : {0, 1}) {
      for (const int counts_padding : {0, 1}) {
        const KernelCounts counts = check_against_reference([&](TestGraph& graph) -> Values {
          return {graph.op(op, {graph.input({2, 19, 10, 27})},
                           {{"kernel_shape", Integers{3, 3}},
                            {"strides", Integers{2, 3}},
                            {"pads", Integers{1, 0, 1, 2}},
                            {"ceil_mode", rounds_up},
                            {"count_include_pad", counts_padding}})};
        });
        EXPECT_TRUE(counts.contains("max_pool") || counts.contains("average_pool"));
      }
    }
  }
}

TEST_F(Tuned, RowOperatorsMatchAtEveryLengthOfTail) {
  for (const int64_t length : {1, 3, 8, 17, 64, 4100}) {
    const KernelCounts counts = check_against_reference([=](TestGraph& graph) -> Values {
      Value* x = graph.input({19, length});
      return {graph.op("Softmax", {x}),
              graph.op("LayerNormalization", {x, graph.weight({length}), graph.weight({length})}),
              graph.op("ReduceMean", {x, graph.integers({0})}),
              graph.op("ReduceSum", {x, graph.integers({1})}),
              graph.op("Div", {graph.input({19, 1}), x}),
              graph.op("Sub", {x, graph.weight({length})}),
              graph.op("Exp", {x})};
    });
    EXPECT_EQ(counts,
              (KernelCounts{{"softmax", 1}, {"layer_norm", 1}, {"sum", 2}, {"binary", 2}, {"unary", 1}}));
  }
}

TEST_F(Tuned, AttentionMatchesWithAnyScaleAndLength) {
  for (const double scale : {0.125, 3.0, -0.5}) {
    for (const int64_t keys : {1, 49, 131}) {
      for (const int64_t queries : {3, 53}) {
        const KernelCounts counts = check_against_reference([=](TestGraph& graph) -> Values {
          Value* key = graph.transpose(graph.input({1, 2, keys, 12}), {0, 1, 3, 2});
          Value* scores = graph.op("MatMul", {graph.input({1, 2, queries, 12}), key});
          Value* weights = graph.op("Softmax", {graph.op("Mul", {scores, graph.number(scale)})});
          return {graph.op("MatMul", {weights, graph.input({1, 2, keys, 21})})};
        });
        EXPECT_TRUE(counts.contains("attention"));
      }
    }
  }
}

TEST_F(Tuned, AChannelsLastImageIsResizedByWholeLines) {
  for (const char* mode : {"linear", "cubic"}) {
    for (const float scale : {0.3F, 2.5F}) {
      const KernelCounts counts = check_against_reference([=](TestGraph& graph) -> Values {
        Value* image = graph.op("Conv", {graph.input({2, 3, 11, 14}), graph.weight({21, 3, 1, 1})});
        Value* scales = graph.constant(Tensor::from(std::vector<float>{1, 1, scale, scale}));
        return {graph.op("Relu",
                         {graph.op("Resize", {image, nullptr, scales}, {{"mode", mode}, {"antialias", 1}})})};
      });
      EXPECT_EQ(counts.at("resample_lines"), 2);
    }
  }
}

TEST_F(Tuned, GathersAlongTheLastAxisCheckEachIndex) {
  for (const char* op : {"Gather", "GatherElements"}) {
    const auto gather = [=](int64_t last) -> Recipe {
      return [=](TestGraph& graph) -> Values {
        Value* indices = graph.input(Tensor::from(Integers{0, 6, -1, 3, -7, last}, {2, 3}));
        return {graph.op(op, {graph.input({2, 7}), indices}, {{"axis", 1}})};
      };
    };
    EXPECT_EQ(check_against_reference(gather(2), 0), (KernelCounts{{"gather_floats", 1}}));
    for (const int64_t outside : {7, -8}) {
      const TestModel model = load(gather(outside));
      EXPECT_NE(message_of(Fault::kInvalidArgument, [&] { model.session->run(model.feeds); })
                    .find(text("index {} is out of range", outside)),
                std::string::npos);
    }
  }
}

TEST_F(Tuned, ActivationsTreatInfinityAndNanAsThePlainOnesDo) {
  const Tensor special =
      Tensor::from(std::vector<float>{NAN, INFINITY, -INFINITY, 0, -0.0F, 30, -30, 1e-30F, 0.5F});
  for (const char* op :
       {"Relu", "LeakyRelu", "Sigmoid", "Tanh", "Gelu", "Swish", "HardSigmoid", "HardSwish", "Erf"}) {
    SCOPED_TRACE(op);
    check_against_reference(
        [&](TestGraph& graph) -> Values { return {graph.op(op, {graph.input(special)})}; }, 1e-7);
  }
}

TEST_F(Tuned, Float16IsComputedInFloat32) {
  const auto recipe = [](TestGraph& graph) -> Values {
    Value* weight = graph.constant(random_tensor({37, 21}, DType::kFloat16));
    return {graph.op("MatMul", {graph.input(random_tensor({9, 37}, DType::kFloat16)), weight})};
  };
  EXPECT_EQ(check_against_reference(recipe, 0x1p-10), (KernelCounts{{"cast_float16", 2}, {"gemm", 1}}));
}

TEST_F(Tuned, NothingIsRoundedBetweenFloat16Operators) {
  const auto recipe = [](TestGraph& graph) -> Values {
    Value* large = graph.scalar(4096, DType::kFloat16);
    return {
        graph.op("Sub", {graph.op("Add", {graph.input(Tensor::scalar(1, DType::kFloat16)), large}), large})};
  };
  for (const Precision precision : {Precision::kModel, Precision::kFp32}) {
    const TestModel model = load(recipe, {.precision = precision});
    EXPECT_EQ(model.session->run(model.feeds)[0].to_floats()[0], 1);
  }
}

TEST_F(Tuned, SubnormalsWorkAgainAfterARun) {
  const TestModel model = load([](TestGraph& graph) -> Values {
    return {graph.op("MatMul", {graph.input({4, 4}), graph.weight({4, 4})})};
  });
  model.session->run(model.feeds);
  const volatile float smallest_normal = 0x1p-126F;
  EXPECT_GT(smallest_normal / 4, 0.0F);
}

}  // namespace
}  // namespace doppio::testing
