// The products of `--precision bf16` against the plain float32 ones. It runs once for each instruction set.
#include <cmath>
#include <cstring>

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

TEST(Bfloat16, APromptIsMultipliedByFloatWeightsInBfloat16) {
  for (const auto& [encoding, dtype] :
       {std::pair(Encoding::kBf16, DType::kBfloat16), std::pair(Encoding::kF32, DType::kFloat32)}) {
    for (const Shape& size : {Shape{48, 32, 5}, Shape{77, 800, 300}, Shape{530, 64, 70}}) {
      SCOPED_TRACE(describe(dtype, size));
      expect_rounded_product([&, encoding = encoding, dtype = dtype](TestGraph& graph) -> Values {
        const Tensor numbers = convert(representable({size[2], size[1]}), dtype);
        const Tensor rows =
            Tensor::allocate(DType::kUint8, {size[2], static_cast<int64_t>(numbers.byte_count()) / size[2]});
        std::memcpy(rows.bytes(), numbers.bytes(), numbers.byte_count());
        return {graph.op(
            "doppio.BlockLinear",
            {graph.input(representable({size[0], size[1]})), nullptr, nullptr, nullptr, graph.constant(rows)},
            BlockLinear{{encoding}, {1}}.write())};
      });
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
