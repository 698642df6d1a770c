// The tuned mixture of experts against the plain one. It runs once for each instruction set.
#include "graph/operators/experts.h"

#include "random_weights.h"
#include "test_graph.h"

namespace doppio::testing {
namespace {

constexpr int64_t kWidth = 256;
constexpr int64_t kHidden = 512;
constexpr Activation kSilu = {Activation::Kind::kSwish, 1};

Recipe mixture_of(const Experts& op, int64_t tokens, int64_t hidden = kHidden) {
  Tensors matrices;
  for (size_t role = 0; role < op.encodings.size(); ++role) {
    const bool is_down = role == op.down_role();
    for (int64_t expert = 0; expert < op.routing.count; ++expert)
      matrices.push_back(
          random_weights(op.encodings[role], is_down ? kWidth : hidden, is_down ? hidden : kWidth));
  }
  Tensors extras;
  if (op.limit != 0) {
    const int64_t count = op.routing.count;
    extras = {random_tensor({kWidth}), random_tensor({3, count}), random_tensor({count, hidden}),
              random_tensor({count, hidden}), random_tensor({count, kWidth})};
  }
  return [=, x = random_tensor({tokens, kWidth}),
          logits = random_tensor({tokens, op.routing.count})](TestGraph& graph) {
    Value* input = graph.input(x);
    Values inputs = {input, graph.input(logits), nullptr, input};
    inputs.resize(Experts::kFirstMatrix);
    for (size_t index = 0; index < extras.size(); ++index)
      inputs[Experts::kNorm + index] = graph.constant(extras[index]);
    for (const Tensor& matrix : matrices) inputs.push_back(graph.constant(matrix));
    return Values{graph.op("doppio.Experts", inputs, op.write())};
  };
}

TEST(Experts, AgreeInEveryEncodingWithFewAndManyRowsForAnExpert) {
  for (const Encoding encoding : every_encoding()) {
    SCOPED_TRACE(info_of(encoding).name);
    const Recipe recipe =
        mixture_of({{.count = 4, .used = 2}, {encoding, encoding, Encoding::kQ6K}, kSilu}, 7);
    EXPECT_EQ(check_against_reference(recipe, 2e-5, Precision::kFp32)["experts"], 1);
    check_against_reference(recipe, 0.03);
  }
}

TEST(Experts, SplitAnExpertsRowsIntoBlocksAndTakeOneToken) {
  const Experts op = {{.count = 2, .used = 2}, {Encoding::kQ4_0, Encoding::kQ8_0}, kSilu, true};
  for (const int64_t tokens : {1, 259}) {
    check_against_reference(mixture_of(op, tokens, 32), 2e-5, Precision::kFp32);
    check_against_reference(mixture_of(op, tokens, 32), 0.03);
  }
}

TEST(Experts, TakeANormScalesBiasesAndALimit) {
  const Experts op = {{.count = 5, .used = 2},
                      std::vector(3, Encoding::kMxfp4),
                      {Activation::Kind::kSwish, 1.702F},
                      false,
                      2,
                      1e-5F};
  for (const int64_t tokens : {1, 30}) {
    check_against_reference(mixture_of(op, tokens, 96), 2e-5, Precision::kFp32);
    check_against_reference(mixture_of(op, tokens, 96), 0.03);
  }
}

TEST(GroupedMatMul, RunsOnTheExpertsKernelsInEitherLayout) {
  const Tensor groups = Tensor::from<int64_t>({2, 0, 1, 1, -1, 0, 2, 2}, {4, 2});
  for (const int is_transposed : {0, 1}) {
    const Recipe recipe = [&](TestGraph& graph) -> Values {
      Value* weights = graph.weight(is_transposed != 0 ? Shape{3, 45, 20} : Shape{3, 20, 45});
      return {graph.op("GroupedMatMul",
                       {graph.input({4, 20}), weights, graph.input(groups), graph.weight({3, 45})},
                       {{"transB", is_transposed}})};
    };
    EXPECT_EQ(check_against_reference(recipe), (KernelCounts{{"grouped_linear", 1}}));
  }
}

TEST(Routing, RefusesSizesThatDoNotFit) {
  for (const Routing& routing : {Routing{.count = 4, .used = 5}, Routing{.count = 2000, .used = 1},
                                 Routing{.count = 6, .used = 1, .groups = 4},
                                 Routing{.count = 8, .used = 3, .groups = 4, .used_groups = 1}}) {
    EXPECT_THROW(routing.check(), Error);
  }
}

}  // namespace
}  // namespace doppio::testing
