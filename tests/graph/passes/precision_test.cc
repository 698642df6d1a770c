#include <gtest/gtest.h>

#include "graph/passes/passes.h"

namespace doppio {
namespace {

constexpr DType kFloat = DType::kFloat32;
constexpr DType kHalf = DType::kFloat16;

class PrecisionPass : public testing::Test {
 protected:
  Value* input(const Shape& shape, DType dtype = kFloat) {
    return graph_.add_input("input", {.dtype = dtype, .shape = to_dims(shape)});
  }

  Value* linear(Value* value, float weight = 1) {
    return builder_.op("doppio.Linear",
                       {value, builder_.constant(Tensor::from(std::vector<float>(16, weight), {4, 4}))});
  }

  // Each node's operator and result type, without the casts of constants.
  std::string listing() const {
    std::string result;
    for (const Node& node : graph_.nodes()) {
      if (!node.input(0)->constant) result += text("{}:{} ", node.op(), name_of(node.outputs[0]->dtype));
    }
    return result;
  }

  std::string lowered(Value* output, DType narrow = kHalf) {
    graph_.add_output(output);
    lower_precision(graph_, folding_, narrow);
    return listing();
  }

  Graph graph_;
  Folding folding_;
  Builder builder_{graph_, graph_.nodes().end(), folding_};
};

TEST_F(PrecisionPass, CastsOnlyAtTheEndsOfAChain) {
  Value* x = input({2, 4});
  Value* sum = builder_.op("Add", {linear(x), linear(x, 2)});
  EXPECT_EQ(
      lowered(builder_.op("Softmax", {sum})),
      "Cast:float16 doppio.Linear:float16 doppio.Linear:float16 Add:float16 Softmax:float16 Cast:float32 ");
}

TEST_F(PrecisionPass, AddsAMaskInFloat32) {
  Value* masked = builder_.op("Add", {linear(input({2, 4})), input({4})});
  EXPECT_EQ(lowered(builder_.op("Softmax", {masked})),
            "Cast:float16 doppio.Linear:float16 Cast:float32 Add:float32 Softmax:float32 ");
}

TEST_F(PrecisionPass, KeepsAConstantThatWouldOverflowEvenBfloat16) {
  Value* lowest = builder_.scalar(std::numeric_limits<float>::lowest(), kFloat);
  Value* masked = builder_.op("Where", {input({4}, DType::kBool), linear(input({2, 4})), lowest});
  EXPECT_EQ(lowered(masked, DType::kBfloat16),
            "Cast:bfloat16 doppio.Linear:bfloat16 Cast:float32 Where:float32 ");
}

TEST_F(PrecisionPass, KeepsAnEpsilonThatWouldVanish) {
  EXPECT_EQ(lowered(builder_.op("Max", {linear(input({2, 4})), builder_.scalar(1e-12, kFloat)})),
            "Cast:float16 doppio.Linear:float16 Cast:float32 Max:float32 ");
}

TEST_F(PrecisionPass, KeepsASpelledOutNormInFloat32) {
  Value* x = linear(input({2, 4}));
  EXPECT_EQ(lowered(builder_.op("ReduceMean", {builder_.op("Mul", {x, x})})),
            "Cast:float16 doppio.Linear:float16 Cast:float32 Mul:float32 ReduceMean:float32 ");
}

TEST_F(PrecisionPass, KeepsAProductWhoseWeightDoesNotFit) {
  EXPECT_EQ(lowered(linear(input({2, 4}), 1e5F)), "doppio.Linear:float32 ");
}

TEST_F(PrecisionPass, KeepsRotaryAnglesInFloat32) {
  EXPECT_EQ(lowered(builder_.op("Cos", {builder_.op("MatMul", {input({8, 1}), input({1, 5})})})),
            "MatMul:float32 Cos:float32 ");
}

TEST_F(PrecisionPass, LeavesAttentionsMaskInFloat32) {
  const Integers order = {0, 1, 2, 3};
  Value* x = input({1, 1, 4, 4});
  Value* mask = input({4});
  lowered(builder_.op("doppio.Attention", {x, x, x, mask},
                      {{"query_perm", order},
                       {"key_perm", order},
                       {"value_perm", order},
                       {"output_perm", order},
                       {"scale", 1.0F}}));
  const Node& attention = *graph_.outputs()[0]->producer->input(0)->producer;
  EXPECT_EQ(attention.input(0)->dtype, kHalf);
  EXPECT_EQ(attention.input(3), mask);
}

TEST_F(PrecisionPass, RaisesAFloat16GraphBetweenItsEnds) {
  graph_.add_output(builder_.op("Exp", {builder_.op("Neg", {input({4}, kHalf)})}));
  raise_precision(graph_, folding_, Raising::kOperators);
  EXPECT_EQ(listing(), "Cast:float32 Neg:float32 Exp:float32 Cast:float16 ");
}

}  // namespace
}  // namespace doppio
