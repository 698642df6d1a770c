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
  return [=, x = random_tensor({tokens, kWidth}),
          logits = random_tensor({tokens, op.routing.count})](TestGraph& graph) {
    Value* input = graph.input(x);
    Values inputs = {input, graph.input(logits), nullptr, input};
    for (const Tensor& matrix : matrices) inputs.push_back(graph.constant(matrix));
    return Values{graph.op("doppio.Experts", inputs, op.write())};
  };
}

TEST(Experts, AgreeInEveryEncodingWithFewAndManyRowsForAnExpert) {
  for (const Encoding encoding : kEveryEncoding) {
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

TEST(Routing, RefusesSizesThatDoNotFit) {
  for (const Routing& routing : {Routing{.count = 4, .used = 5}, Routing{.count = 2000, .used = 1},
                                 Routing{.count = 6, .used = 1, .groups = 4},
                                 Routing{.count = 8, .used = 3, .groups = 4, .used_groups = 1}}) {
    EXPECT_THROW(routing.check(), Error);
  }
}

}  // namespace
}  // namespace doppio::testing
