// The products of `--precision bf16` against the plain float32 ones. It runs once for each instruction set.
#include <cmath>
#include <cstring>
#include <random>

#include "core/convert.h"
#include "graph/operators/language.h"
#include "test_graph.h"

namespace doppio::testing {
namespace {

Tensor as_bfloat16(const Tensor& tensor) {
  return convert(convert(tensor, DType::kBfloat16), DType::kFloat32);
}

// Numbers that rounding leaves as they are, so that float32's tolerance holds.
Tensor representable(const Shape& shape) { return as_bfloat16(random_tensor(shape)); }

void expect_rounded_product(const Recipe& recipe) {
  const KernelCounts counts = check_against_reference(recipe, 2e-5, Precision::kBf16);
  EXPECT_TRUE(
      std::ranges::any_of(counts, [](const auto& count) { return count.first.starts_with("gemm_bf16"); }));
}

TEST(Bfloat16, LinearMatchesAtEveryEdgeOfABlock) {
  const Shape sizes[] = {{1, 1, 1},    {1, 70, 65},  {5, 31, 33},     {16, 32, 17},
                         {17, 33, 32}, {49, 64, 47}, {300, 1100, 530}};
  for (const Shape& size : sizes) {
    for (const int is_transposed : {0, 1}) {
      SCOPED_TRACE(describe(size));
      expect_rounded_product([&](TestGraph& graph) -> Values {
        const Shape weight = is_transposed != 0 ? Shape{size[2], size[1]} : Shape{size[1], size[2]};
        Value* product = graph.op("Gemm",
                                  {graph.input(representable({size[0], size[1]})),
                                   graph.constant(representable(weight)), graph.weight({size[2]})},
                                  {{"transB", is_transposed}});
        Value* sum = graph.op("Add", {product, graph.op("Neg", {graph.input({size[0], size[2]})})});
        return {graph.op("Neg", {graph.op(is_transposed != 0 ? "Relu" : "Gelu", {sum})})};
      });
    }
  }
}

TEST(Bfloat16, ConvolutionMatchesWithPaddingAndStrides) {
  struct Case {
    Shape input;
    Shape weight;
    Attributes attributes;
  };
  const Case cases[] = {
      {{2, 19, 5, 7}, {35, 19, 1, 1}, {}},
      {{2, 3, 23, 20}, {17, 3, 7, 7}, {{"strides", Integers{2, 2}}, {"pads", Integers{3, 2, 1, 3}}}},
      {{1, 130, 16, 15}, {300, 130, 3, 2}, {{"pads", Integers{1, 1, 1, 1}}}},
      {{1, 32, 40}, {8, 32, 4}, {{"dilations", Integers{3}}}}};
  for (const Case& conv : cases) {
    SCOPED_TRACE(describe(conv.weight));
    expect_rounded_product([&](TestGraph& graph) -> Values {
      return {graph.op("Conv",
                       {graph.input(representable(conv.input)), graph.constant(representable(conv.weight)),
                        graph.weight({conv.weight[0]})},
                       conv.attributes)};
    });
  }
}

TEST(Bfloat16, ConvolutionsOfRandomShapesMatch) {
  std::mt19937 random;
  const auto pick = [&](std::initializer_list<int64_t> choices) {
    return choices.begin()[random() % choices.size()];
  };
  for (int trial = 0; trial < 150; ++trial) {
    const int64_t rank = pick({1, 2, 2, 2, 3});
    const int64_t groups = pick({1, 1, 1, 3});
    const int64_t channels = groups > 1 ? pick({16, 24, 48}) : pick({1, 3, 5, 16, 17, 40});
    Shape input = {pick({1, 1, 2, 9}), groups * channels};
    Shape weight = {groups * (groups > 1 ? pick({32, 35}) : pick({1, 7, 33})), channels};
    Integers strides;
    Integers dilations;
    Integers pads(2 * rank);
    for (int64_t axis = 0; axis < rank; ++axis) {
      // Winograd's method would take 3 along both axes.
      weight.push_back(axis == 0 && rank == 2 && channels >= 16 ? pick({1, 2, 4}) : pick({1, 2, 3, 5}));
      strides.push_back(pick({1, 1, 2, 3}));
      dilations.push_back(pick({1, 1, 1, 2, 7}));
      const int64_t reach = (weight.back() - 1) * dilations.back();
      pads[axis] = pick({0, reach / 2, reach, reach + 2});
      pads[axis + rank] = pick({0, reach / 2, reach, reach + 2});
      const int64_t more = rank == 1 ? pick({1, 30, 700}) : rank == 2 ? pick({1, 6, 21}) : pick({1, 3});
      input.push_back(std::max<int64_t>(reach - pads[axis] - pads[axis + rank], 0) + more);
    }
    if (rank == 3 && element_count(input) * element_count(weight) > 1 << 26) continue;
    SCOPED_TRACE(text("{} by {}, strides {}, dilations {}, pads {}", describe(input), describe(weight),
                      describe(strides), describe(dilations), describe(pads)));
    expect_rounded_product([&](TestGraph& graph) -> Values {
      return {graph.op("Conv",
                       {graph.input(representable(input)), graph.constant(representable(weight)),
                        graph.weight({weight[0]})},
                       {{"group", groups}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}})};
    });
  }
}

TEST(Bfloat16, AnInfinityReachesOnlyTheWindowsThatHoldIt) {
  for (const auto& [channels, groups] : {std::pair(3, 1), {20, 1}, {40, 1}, {48, 2}}) {
    SCOPED_TRACE(channels);
    expect_rounded_product([&, channels = channels, groups = groups](TestGraph& graph) -> Values {
      const Tensor image = representable({1, channels, 9, 9});
      image.data<float>()[image.size() / 2 + 4 * 9] = INFINITY;
      Value* sums =
          graph.op("Conv", {graph.input(image), graph.constant(representable({64, channels / groups, 2, 3}))},
                   {{"group", groups}, {"pads", Integers{1, 1, 1, 1}}});
      return {graph.op("Tanh", {sums})};
    });
  }
}

TEST(Bfloat16, APointwiseConvolutionJoinsAndScalesItsParts) {
  expect_rounded_product([&](TestGraph& graph) -> Values {
    const auto pooled = [&](int64_t channels) {
      return graph.op("MaxPool", {graph.input(representable({3, channels, 9, 11}))},
                      {{"kernel_shape", Integers{2, 2}}});
    };
    std::vector<float> powers;
    for (int channel = 0; channel < 59; ++channel)
      powers.push_back(std::ldexp(channel % 2 == 0 ? 1.0F : -1.0F, channel % 3));
    Value* joined = graph.op("Concat", {pooled(5), pooled(33), pooled(21)}, {{"axis", 1}});
    Value* scaled = graph.op("Mul", {joined, graph.constant(Tensor::from(powers, {59, 1, 1}))});
    return {graph.op("Conv", {graph.op("Relu", {scaled}), graph.constant(representable({40, 59, 1, 1}))})};
  });
}

TEST(Bfloat16, BatchesOfMatricesMatch) {
  for (const auto& [left, right] :
       {std::pair<Shape, Shape>{{3, 1, 37, 33}, {2, 33, 47}}, {{300, 32}, {32, 290}}}) {
    expect_rounded_product([&, left = left, right = right](TestGraph& graph) -> Values {
      return {graph.op("MatMul", {graph.input(representable(left)), graph.input(representable(right))})};
    });
  }
}

TEST(Bfloat16, NarrowGroupsMatch) {
  for (const int64_t channels : {8, 16, 24}) {
    check_against_reference(
        [&](TestGraph& graph) -> Values {
          return {graph.op("Conv",
                           {graph.input(representable({2, 5 * channels, 13, 11})),
                            graph.constant(representable({5 * channels, channels, 3, 3}))},
                           {{"group", 5}, {"pads", Integers{1, 1, 1, 1}}})};
        },
        2e-5, Precision::kBf16);
  }
}

Value* attend(TestGraph& graph, int64_t queries, int64_t depth) {
  Value* key = graph.op("Transpose", {graph.input({1, 1, 50, 20})}, {{"perm", Integers{0, 1, 3, 2}}});
  Value* scores = graph.op("MatMul", {graph.input({1, 1, queries, 20}), key});
  Value* heads = graph.op("MatMul", {graph.op("Softmax", {scores}), graph.input({1, 1, 50, depth})});
  return graph.op("Transpose", {heads}, {{"perm", Integers{0, 2, 1, 3}}});
}

TEST(Bfloat16, ATensorThatOnlyProductsReadIsStoredRoundedWithTheSameResult) {
  const std::function<Value*(TestGraph&)> writers[] = {
      [](TestGraph& graph) {
        return graph.op("Gelu", {graph.op("MatMul", {graph.input({301, 40}), graph.weight({40, 77})})});
      },
      [](TestGraph& graph) {
        return graph.op("LayerNormalization", {graph.input({301, 77}), graph.weight({77})});
      },
      [](TestGraph& graph) { return attend(graph, 301, 77); }};
  for (const auto& writer : writers) {
    const auto run = [&](bool also_returns_it) {
      const TestModel model = load(
          [&](TestGraph& graph) -> Values {
            Value* hidden = writer(graph);
            Value* result = graph.op("MatMul", {hidden, graph.weight({77, 9})});
            return also_returns_it ? Values{result, hidden} : Values{result};
          },
          {.precision = Precision::kBf16});
      std::string types;
      const Tensors results =
          model.session->run(model.feeds, {.observe = [&](const StepReport& step) { types += step.shapes; }});
      EXPECT_EQ(types.find("bfloat16") == std::string::npos, also_returns_it) << types;
      return results[0];
    };
    expect_close(run(false), run(true), 0);
  }
}

Value* block_product(TestGraph& graph, const Tensor& x, Encoding encoding, const Tensor& weights) {
  const int64_t columns = weights.shape()[0];
  const Tensor rows =
      Tensor::allocate(DType::kUint8, {columns, static_cast<int64_t>(weights.byte_count()) / columns});
  std::memcpy(rows.bytes(), weights.bytes(), weights.byte_count());
  return graph.op("doppio.BlockLinear", {graph.input(x), nullptr, nullptr, nullptr, graph.constant(rows)},
                  BlockLinear{{encoding}, {1}}.write());
}

TEST(Bfloat16, APromptIsMultipliedByFloatWeightsInBfloat16) {
  for (const auto& [encoding, dtype] :
       {std::pair(Encoding::kBf16, DType::kBfloat16), std::pair(Encoding::kF32, DType::kFloat32)}) {
    for (const Shape& size : {Shape{48, 32, 5}, Shape{77, 800, 300}, Shape{530, 64, 70}}) {
      SCOPED_TRACE(describe(dtype, size));
      expect_rounded_product([&, encoding = encoding, dtype = dtype](TestGraph& graph) -> Values {
        return {block_product(graph, representable({size[0], size[1]}), encoding,
                              convert(representable({size[2], size[1]}), dtype))};
      });
    }
  }
}

// Where AMX splits the numbers, too.
TEST(Bfloat16, APromptKeepsItsDigitsByDefault) {
  for (const auto& [encoding, dtype] :
       {std::pair(Encoding::kBf16, DType::kBfloat16), std::pair(Encoding::kF16, DType::kFloat16)}) {
    for (const Shape& size : {Shape{48, 32, 5}, Shape{77, 800, 300}, Shape{530, 64, 70}}) {
      SCOPED_TRACE(describe(dtype, size));
      check_against_reference(
          [&, encoding = encoding, dtype = dtype](TestGraph& graph) -> Values {
            return {block_product(graph, random_tensor({size[0], size[1]}), encoding,
                                  random_tensor({size[2], size[1]}, dtype))};
          },
          1e-5);
    }
  }
}

TEST(Bfloat16, BothOperandsRoundToTheNearestAndTiesToEven) {
  const Tensor numbers = random_tensor({1, 45});
  const float edges[] = {0x1.01p0F,   0x1.03p0F, -0x1.0102p0F,
                         0x1.ffp127F, NAN,       std::bit_cast<float>(0x7fffffff)};
  std::copy(std::begin(edges), std::end(edges), numbers.data<float>());
  const Tensor one = Tensor::from<float>({1}, {1, 1});
  const auto multiply = [](const Tensor& left, const Tensor& right) {
    const TestModel model = load(
        [&](TestGraph& graph) -> Values {
          return {graph.op("MatMul", {graph.input(left), graph.constant(right)})};
        },
        {.precision = Precision::kBf16});
    return model.session->run(model.feeds)[0].reshaped({1, 45});
  };
  expect_close(multiply(one, numbers), as_bfloat16(numbers), 0);
  expect_close(multiply(numbers.reshaped({45, 1}), one), as_bfloat16(numbers), 0);
}

// Only the probabilities are rounded here, each by at most 2^-9 of itself.
TEST(Bfloat16, AttentionMatchesWithAMask) {
  for (const int64_t keys : {7, 33, 197}) {
    const KernelCounts counts = check_against_reference(
        [&](TestGraph& graph) -> Values {
          Value* key = graph.op("Transpose", {graph.input(representable({2, 3, keys, 20}))},
                                {{"perm", Integers{0, 1, 3, 2}}});
          Value* scores = graph.op("MatMul", {graph.input(representable({2, 3, 70, 20})), key});
          Value* weights = graph.op("Softmax", {graph.op("Add", {scores, graph.input({70, keys})})});
          return {graph.op("MatMul", {weights, graph.input(representable({2, 3, keys, 40}))})};
        },
        0x1p-8, Precision::kBf16);
    EXPECT_TRUE(counts.contains("attention_bf16"));
  }
}

}  // namespace
}  // namespace doppio::testing
