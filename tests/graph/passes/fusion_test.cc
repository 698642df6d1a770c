// Each pattern becomes the kernel that it should, a near miss does not, and both give the reference's result.
#include <cmath>
#include <numbers>

#include "test_graph.h"

namespace doppio::testing {
namespace {

Value* mean_of_rows(TestGraph& graph, Value* value, int64_t axis = -1) {
  return graph.op("ReduceMean", {value, graph.integers({axis})});
}

Value* spelled_norm(TestGraph& graph, Value* centered, int64_t axis) {
  Value* variance = mean_of_rows(graph, graph.op("Pow", {centered, graph.number(2)}), axis);
  Value* normalized =
      graph.op("Div", {centered, graph.op("Sqrt", {graph.op("Add", {variance, graph.number(1e-5)})})});
  return graph.op("Mul", {normalized, graph.weight({37})});
}

KernelCounts check_layer_norm(int64_t axis) {
  return check_against_reference([=](TestGraph& graph) -> Values {
    Value* x = graph.input({2, 5, 37});
    Value* scaled = spelled_norm(graph, graph.op("Sub", {x, mean_of_rows(graph, x, axis)}), axis);
    return {graph.op("Add", {scaled, graph.weight({37})})};
  });
}

TEST(Fusion, ASpelledLayerNormIsOneKernel) {
  EXPECT_EQ(check_layer_norm(-1), (KernelCounts{{"layer_norm", 1}}));
}

TEST(Fusion, ANormOverAnotherAxisIsLeftAlone) { EXPECT_FALSE(check_layer_norm(1).contains("layer_norm")); }

TEST(Fusion, ASpelledRmsNormIsOneKernel) {
  const auto recipe = [](TestGraph& graph) -> Values {
    return {spelled_norm(graph, graph.input({4, 37}), -1)};
  };
  EXPECT_EQ(check_against_reference(recipe), (KernelCounts{{"rms_norm", 1}}));
}

KernelCounts check_gelu(double divisor) {
  return check_against_reference([=](TestGraph& graph) -> Values {
    Value* x = graph.op(
        "Add", {graph.op("MatMul", {graph.input({7, 20}), graph.weight({20, 33})}), graph.weight({33})});
    Value* gate =
        graph.op("Add", {graph.op("Erf", {graph.op("Div", {x, graph.number(divisor)})}), graph.number(1)});
    return {graph.op("Mul", {graph.op("Mul", {x, gate}), graph.number(0.5)})};
  });
}

TEST(Fusion, BiasAndSpelledGeluJoinTheProduct) {
  EXPECT_EQ(check_gelu(std::numbers::sqrt2), (KernelCounts{{"gemm", 1}}));
}

TEST(Fusion, GeluWithAnotherConstantIsLeftAlone) { EXPECT_TRUE(check_gelu(1.41).contains("unary")); }

TEST(Fusion, TanhGeluAndSwishAreOneKernelEach) {
  const auto recipe = [](TestGraph& graph) -> Values {
    Value* x = graph.input({100});
    Value* cubic = graph.op("Mul", {graph.op("Pow", {x, graph.number(3)}), graph.number(0.044715)});
    Value* tanh =
        graph.op("Tanh", {graph.op("Mul", {graph.op("Add", {x, cubic}), graph.number(0.7978845608)})});
    Value* gelu =
        graph.op("Mul", {graph.op("Mul", {x, graph.number(0.5)}), graph.op("Add", {tanh, graph.number(1)})});
    return {graph.op("Mul", {gelu, graph.op("Sigmoid", {graph.op("Mul", {gelu, graph.number(1.702)})})})};
  };
  EXPECT_EQ(check_against_reference(recipe), (KernelCounts{{"activation", 2}}));
}

struct AttentionCase {
  Tensor mask;
  bool guards_nan = false;
  bool shows_weights = false;
};

KernelCounts check_attention(const AttentionCase& options) {
  return check_against_reference([&](TestGraph& graph) -> Values {
    Value* query =
        graph.op("Mul", {graph.transpose(graph.input({2, 50, 3, 8}), {0, 2, 1, 3}), graph.number(0.6)});
    Value* key = graph.transpose(graph.input({2, 19, 3, 8}), {0, 2, 3, 1});
    Value* value = graph.transpose(graph.input({2, 19, 3, 5}), {0, 2, 1, 3});
    Value* scores = graph.op("Div", {graph.op("MatMul", {query, key}), graph.number(2)});
    if (options.mask) scores = graph.op("Add", {scores, graph.input(options.mask)});
    Value* weights = graph.op("Softmax", {scores});
    if (options.guards_nan)
      weights = graph.op("Where", {graph.op("IsNaN", {weights}), graph.number(0), weights});
    Value* result = graph.transpose(graph.op("MatMul", {weights, value}), {0, 2, 1, 3});
    return options.shows_weights ? Values{result, weights} : Values{result};
  });
}

TEST(Fusion, AttentionAbsorbsItsScalesAndTransposes) {
  for (const Shape& mask : {Shape{19}, Shape{2, 1, 1, 19}, Shape{50, 19}, Shape{2, 3, 50, 19}}) {
    EXPECT_EQ(check_attention({random_tensor(mask)}), (KernelCounts{{"attention", 1}})) << describe(mask);
  }
  EXPECT_EQ(check_attention({}), (KernelCounts{{"attention", 1}}));
}

TEST(Fusion, AttentionAbsorbsTheTransposeOfAJointProjection) {
  for (const bool splits : {false, true}) {
    const KernelCounts counts = check_against_reference([=](TestGraph& graph) -> Values {
      Value* joint =
          graph.transpose(graph.reshape(graph.input({2, 20, 96}), {2, 20, 3, 4, 8}), {2, 0, 3, 1, 4});
      Values parts = splits ? graph.op("Split", {joint}, {{"num_outputs", 3}}, 3) : Values(3);
      for (int index = 0; index < 3; ++index) {
        parts[index] =
            splits ? graph.op("Squeeze", {parts[index], graph.integers({0})})
                   : graph.op("Gather", {joint, graph.scalar(index == 2 ? -1 : index, DType::kInt64)});
      }
      Value* scores = graph.op("MatMul", {parts[0], graph.transpose(parts[1], {0, 1, 3, 2})});
      return {graph.transpose(graph.op("MatMul", {graph.op("Softmax", {scores}), parts[2]}), {0, 2, 1, 3})};
    });
    EXPECT_EQ(counts, (KernelCounts{{"gather", 3}, {"attention", 1}}));
  }
}

TEST(Fusion, AWhollyMaskedRowIsNanOrZeroAsTheModelSays) {
  const Tensor mask = random_tensor({50, 19});
  std::fill_n(mask.data<float>(), 25, -INFINITY);
  for (const bool guards_nan : {false, true}) {
    EXPECT_EQ(check_attention({mask, guards_nan}), (KernelCounts{{"attention", 1}}));
  }
}

TEST(Fusion, AttentionWhoseWeightsAreReadIsLeftAlone) {
  EXPECT_FALSE(check_attention({{}, false, true}).contains("attention"));
}

TEST(Fusion, AttentionInWindowsTakesEachWindowsMask) {
  const KernelCounts counts = check_against_reference([](TestGraph& graph) -> Values {
    const auto operand = [&](const Shape& shape) {
      return graph.reshape(graph.input({element_count(shape)}), shape);
    };
    Value* scores = graph.op("MatMul", {operand({6, 2, 5, 4}), operand({6, 2, 4, 5})});
    Value* by_window = graph.reshape(graph.op("Add", {scores, graph.weight({2, 5, 5})}), {2, 3, 2, 5, 5});
    Value* masked = graph.reshape(graph.op("Add", {by_window, graph.weight({3, 1, 5, 5})}), {6, 2, 5, 5});
    return {graph.op("MatMul", {graph.op("Softmax", {masked}), operand({6, 2, 5, 4})})};
  });
  EXPECT_TRUE(counts.contains("attention"));
}

TEST(Fusion, AConcatABatchNormAndAReluJoinThePointwiseConvolutionAfterThem) {
  const KernelCounts counts = check_against_reference([](TestGraph& graph) -> Values {
    Value* x = graph.input({2, 5, 6, 7});
    Values parts;
    for (const int64_t channels : {300, 3, 130})
      parts.push_back(graph.op("Conv", {x, graph.weight({channels, 5, 1, 1})}));
    Value* scaled = graph.op("Mul", {graph.op("Concat", parts, {{"axis", 1}}), graph.weight({433, 1, 1})});
    Value* rectified = graph.op("Relu", {graph.op("Add", {scaled, graph.weight({433, 1, 1})})});
    return {
        graph.op("Tanh", {graph.op("Conv", {rectified, graph.weight({19, 433, 1, 1}), graph.weight({19})})})};
  });
  EXPECT_EQ(counts, (KernelCounts{{"conv_1x1", 3}, {"conv_1x1_prologue", 1}, {"transpose", 2}}));
}

// With one image and two gates, the image broadcasts, and the expansion runs.
TEST(Fusion, EachImagesGateJoinsThePointwiseConvolutionAfterIt) {
  for (const int64_t images : {1, 2}) {
    const KernelCounts counts = check_against_reference([=](TestGraph& graph) -> Values {
      Value* x = graph.op("Conv", {graph.input({images, 5, 6, 7}), graph.weight({21, 5, 1, 1})});
      Value* gated = graph.op("Mul", {graph.reshape(graph.input({42}), {2, 21, 1, 1}), x});
      return {graph.op("Conv", {gated, graph.weight({19, 21, 1, 1})})};
    });
    EXPECT_EQ(counts.contains("conv_1x1_prologue"), images == 2);
  }
}

// Of rows of 38. Each is a Slice's start, end and step.
KernelCounts check_sliced_gate(const Integers& values, const Integers& gates) {
  return check_against_reference([=](TestGraph& graph) -> Values {
    Value* x = graph.input({2, 5, 38});
    const auto cut = [&](const Integers& range) {
      return graph.op("Slice", {x, graph.integers({range[0]}), graph.integers({range[1]}),
                                graph.integers({-1}), graph.integers({range[2]})});
    };
    return {graph.op("Mul", {cut(values), graph.op("Swish", {cut(gates)})})};
  });
}

TEST(Fusion, OneHalfTimesAnActivationOfTheOtherIsOneKernel) {
  const KernelCounts fused = {{"gated_halves", 1}};
  EXPECT_EQ(check_sliced_gate({0, 19, 1}, {19, INT64_MAX, 1}), fused);
  EXPECT_EQ(check_sliced_gate({-19, 38, 1}, {0, -19, 1}), fused);
  for (const size_t gate : {0, 1}) {
    const auto recipe = [=](TestGraph& graph) -> Values {
      const Values halves =
          graph.op("Split", {graph.input({7, 38}), graph.integers({19, 19})}, {{"axis", 1}}, 2);
      return {graph.op("Mul", {graph.op("Gelu", {halves[gate]}), halves[1 - gate]})};
    };
    EXPECT_EQ(check_against_reference(recipe), fused);
  }
}

TEST(Fusion, AGateOfOtherPartsThanHalvesIsLeftAlone) {
  for (const Integers& gates :
       {Integers{18, 37, 1}, Integers{0, 38, 2}, Integers{19, 0, -1}, Integers{0, -19, 1}})
    EXPECT_FALSE(check_sliced_gate({0, 19, 1}, gates).contains("gated_halves"));
}

TEST(Simplify, OnlyAPadOrASliceThatChangesNothingIsRemoved) {
  for (const int64_t change : {0, 1}) {
    const KernelCounts counts = check_against_reference([=](TestGraph& graph) -> Values {
      Value* padded = graph.op("Pad", {graph.input({7}), graph.integers({change, -change})});
      const Integers bounds = change == 0 ? Integers{0, 9, 1} : Integers{-1, -9, -1};
      Value* sliced = graph.op("Slice", {padded, graph.integers({bounds[0]}), graph.integers({bounds[1]}),
                                         graph.integers({0}), graph.integers({bounds[2]})});
      return {graph.op("Relu", {sliced})};
    });
    EXPECT_EQ(counts.size(), change == 0 ? 1U : 3U);
  }
}

TEST(Fusion, AResidualThatBroadcastsStillGetsTheFastProduct) {
  for (const Shape& residual : {Shape{1, 9, 12}, Shape{4, 3, 9, 12}}) {
    const KernelCounts counts = check_against_reference([&](TestGraph& graph) -> Values {
      Value* product = graph.op("MatMul", {graph.input({3, 9, 10}), graph.weight({10, 12})});
      return {graph.op("Relu", {graph.op("Add", {product, graph.input(residual)})})};
    });
    EXPECT_EQ(counts, (KernelCounts{{"gemm", 1}, {"binary", 1}, {"activation", 1}}));
  }
}

TEST(Fusion, AnActivationJoinsTheProductAcrossAReshape) {
  const KernelCounts counts = check_against_reference([](TestGraph& graph) -> Values {
    Value* product = graph.op("MatMul", {graph.input({6, 10}), graph.weight({10, 12})});
    return {graph.op("Gelu", {graph.op("Reshape", {product, graph.integers({2, 9, 4})})})};
  });
  EXPECT_EQ(counts, (KernelCounts{{"gemm", 1}}));
}

TEST(Fusion, AProductThatIsAlsoAnOutputKeepsItsOwnValue) {
  const KernelCounts counts = check_against_reference([](TestGraph& graph) -> Values {
    Value* product = graph.op("MatMul", {graph.input({5, 10}), graph.weight({10, 12})});
    return {product, graph.op("Relu", {product})};
  });
  EXPECT_EQ(counts, (KernelCounts{{"gemm", 1}, {"activation", 1}}));
}

}  // namespace
}  // namespace doppio::testing
