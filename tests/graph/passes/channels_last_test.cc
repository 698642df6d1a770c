// The layout leaves as few transposes as it should, and the reference's result.
#include <random>

#include "graph/permutation.h"
#include "test_graph.h"

namespace doppio::testing {
namespace {

TEST(ChannelsLast, AResidualBlockHasOneTransposeAtEachEnd) {
  const KernelCounts counts = check_against_reference([](TestGraph& graph) -> Values {
    Value* padded = graph.op("Pad", {graph.input({2, 5, 9, 11}), graph.integers({0, 0, 1, 2, 0, 0, 1, 0})});
    Value* stem = graph.op("Conv", {padded, graph.weight({7, 5, 3, 3})});
    Value* variance = graph.op("Abs", {graph.weight({7})});
    stem = graph.op("BatchNormalization",
                    {stem, graph.weight({7}), graph.weight({7}), graph.weight({7}), variance});
    stem = graph.op("Relu", {stem});
    Value* block = graph.op("Add", {graph.op("Conv", {stem, graph.weight({7, 7, 1, 1})}), stem});
    Value* joined = graph.op("Concat", {graph.op("Relu", {block}), stem}, {{"axis", 1}});
    return {graph.op("MaxPool", {joined}, {{"kernel_shape", Integers{2, 2}}})};
  });
  EXPECT_EQ(counts.at("transpose"), 2);
  EXPECT_FALSE(counts.contains("binary") || counts.contains("activation") || counts.contains("pad"));
}

TEST(ChannelsLast, AModelsOwnTransposesBetweenConvolutionsCancel) {
  const KernelCounts counts = check_against_reference([](TestGraph& graph) -> Values {
    Value* x = graph.op("Conv", {graph.input({1, 3, 6, 7}), graph.weight({8, 3, 1, 1})});
    Value* mixed = graph.op("MatMul", {graph.transpose(x, {0, 2, 3, 1}), graph.weight({8, 8})});
    Value* scaled = graph.op("Mul", {graph.weight({8, 1, 1}), graph.transpose(mixed, {0, 3, 1, 2})});
    return {graph.op("Conv", {graph.op("Add", {scaled, x}), graph.weight({5, 8, 1, 1})})};
  });
  EXPECT_EQ(counts.at("transpose"), 2);
}

TEST(ChannelsLast, OperatorsWithAxesMoveAboveTheTranspose) {
  check_against_reference([](TestGraph& graph) -> Values {
    Value* x = graph.op("Conv", {graph.input({2, 3, 6, 5}), graph.weight({4, 3, 1, 1})});
    Value* scales = graph.constant(Tensor::from(std::vector<float>{1, 1, 2, 3}));
    Values results = graph.op("Split", {x}, {{"axis", 2}, {"num_outputs", 2}}, 2);
    results.push_back(graph.op("Slice", {x, graph.integers({1, 1}), graph.integers({2, 3})}));
    results.push_back(graph.op("Pad", {x, graph.integers({0, 1, 2, 0, 0, 0, 1, 3})}, {{"mode", "edge"}}));
    results.push_back(graph.op("Resize", {x, nullptr, scales}, {{"mode", "linear"}}));
    results.push_back(graph.op("Mul", {x, graph.input({6, 1})}));
    for (const Integers& axes : {Integers{0}, Integers{1}, Integers{2}, Integers{-1, 2}}) {
      for (const int keeps : {0, 1})
        results.push_back(graph.op("ReduceSum", {x, graph.integers(axes)}, {{"keepdims", keeps}}));
    }
    return results;
  });
}

// An input whose sizes the passes know.
Value* fixed_input(TestGraph& graph, const Shape& shape) { return graph.reshape(graph.input(shape), shape); }

int transposes_in(KernelCounts counts) { return counts["transpose"] + counts["strided copy"]; }

TEST(ChannelsLast, AnImageBecomesASequenceAndAnImageAgainForNothing) {
  for (const bool is_fixed : {true, false}) {
    const KernelCounts counts = check_against_reference([=](TestGraph& graph) -> Values {
      Value* input = is_fixed ? fixed_input(graph, {2, 3, 5, 6}) : graph.input({2, 3, 5, 6});
      Value* image = graph.op("Conv", {input, graph.weight({8, 3, 1, 1})});
      const auto reshape = [&](Value* value, const Values& sizes) {
        return graph.op("Reshape", {value, graph.op("Concat", sizes, {{"axis", 0}})}, {{"allowzero", 1}});
      };
      Value* batch = graph.op("Shape", {image}, {{"end", 1}});
      Value* sequence = graph.transpose(reshape(image, {batch, graph.integers({8, -1})}), {0, 2, 1});
      Value* mixed = graph.transpose(graph.op("MatMul", {sequence, graph.weight({8, 12})}), {0, 2, 1});
      Value* again =
          reshape(mixed, {batch, graph.integers({12}), graph.op("Shape", {image}, {{"start", 2}})});
      return {graph.op("Conv", {graph.op("Relu", {again}), graph.weight({4, 12, 3, 3})})};
    });
    EXPECT_EQ(transposes_in(counts), 2) << is_fixed;
  }
}

TEST(ChannelsLast, TransposesAroundAnyReshapeMoveEachElementAsBefore) {
  std::mt19937 random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same cases each time.
  const auto any_shape = [&] {
    Shape shape(2 + random() % 4, 1);
    for (const int64_t factor : {2, 2, 2, 3, 3, 5}) shape[random() % shape.size()] *= factor;
    return shape;
  };
  const auto any_order = [&](const Shape& shape) {
    Integers order = identity_permutation(static_cast<int>(shape.size()));
    std::shuffle(order.begin(), order.end(), random);
    return order;
  };
  int merged = 0;
  for (int trial = 0; trial < 300; ++trial) {
    const Shape before = any_shape();
    const Shape after = any_shape();
    const Integers first = any_order(before);
    const Integers second = any_order(after);
    const KernelCounts counts = check_against_reference(
        [&](TestGraph& graph) -> Values {
          return {graph.transpose(graph.reshape(graph.transpose(fixed_input(graph, before), first), after),
                                  second)};
        },
        0);
    const auto moves = [](const Shape& shape, Integers order) {
      std::erase_if(order, [&](int64_t axis) { return shape[axis] == 1; });
      return !std::ranges::is_sorted(order);
    };
    merged += moves(before, first) && moves(after, second) && transposes_in(counts) < 2 ? 1 : 0;
  }
  EXPECT_GT(merged, 10);
}

enum class NormSpelling { kInstance, kGroup, kForEachGroup, kReshaped };

Value* spell_norm(TestGraph& graph, Value* image, NormSpelling spelling) {
  const int64_t count = spelling == NormSpelling::kInstance || spelling == NormSpelling::kGroup ? 21 : 3;
  Value* scale = graph.weight({count});
  Value* bias = graph.weight({count});
  if (spelling == NormSpelling::kInstance) return graph.op("InstanceNormalization", {image, scale, bias});
  if (spelling != NormSpelling::kReshaped)
    return graph.op("GroupNormalization", {image, scale, bias}, {{"num_groups", 3}, {"epsilon", 0.01F}});
  Value* norm = graph.op("InstanceNormalization",
                         {graph.op("Reshape", {image, graph.integers({0, 3, -1})}), scale, bias});
  return graph.op("Reshape", {norm, graph.op("Shape", {image})});
}

// The images are less than one of the kernel's blocks, and more than two. Their mean is far from zero.
TEST(ChannelsLast, AGroupNormAndWhatFollowsItAreOneKernel) {
  using enum NormSpelling;
  for (const NormSpelling spelling : {kInstance, kGroup, kForEachGroup, kReshaped}) {
    for (const int64_t height : {2, 23}) {
      const KernelCounts counts = check_against_reference([=](TestGraph& graph) -> Values {
        Value* bias = graph.op("Add", {graph.weight({21}), graph.number(10)});
        Value* image = graph.op("Conv", {graph.input({2, 5, height, 13}), graph.weight({21, 5, 1, 1}), bias});
        Value* scaled = graph.op("Mul", {spell_norm(graph, image, spelling), graph.weight({21, 1, 1})});
        Value* active = graph.op("Swish", {graph.op("Add", {graph.weight({21, 1, 1}), scaled})});
        return {graph.op("Conv", {active, graph.weight({4, 21, 1, 1})})};
      });
      EXPECT_EQ(counts, (KernelCounts{{"transpose", 2}, {"conv_1x1", 2}, {"group_norm", 1}}))
          << static_cast<int>(spelling);
    }
  }
}

}  // namespace
}  // namespace doppio::testing
