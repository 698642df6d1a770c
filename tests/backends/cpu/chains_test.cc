// Steps that run together in bands, against the same steps one after another. The cache is made so small and
// memory so slow that small tensors are chained.
#include <random>

#include "backends/cpu/backend.h"
#include "test_graph.h"

namespace doppio::testing {
namespace {

class WithCache final : public Backend {
 public:
  WithCache(const ModelOptions& options, size_t bytes) : cpu_(cpu::create_backend(options)), bytes_(bytes) {}

  std::string name() const override { return cpu_->name(); }
  void optimize(Graph& graph, const Folding& folding) const override { cpu_->optimize(graph, folding); }
  Kernel bind(const Binding& binding) const override { return cpu_->bind(binding); }
  Core core() const override { return {bytes_, 1000, 1000}; }

 private:
  std::unique_ptr<Backend> cpu_;
  size_t bytes_;
};

// Returns in how many of the runs there was a chain.
int expect_same_in_bands(const Recipe& recipe, Precision precision = Precision::kModel) {
  int chained = 0;
  for (const int threads : {1, 3}) {
    const ModelOptions options = {.threads = threads, .precision = precision};
    const TestModel whole = load(recipe, options, std::make_unique<WithCache>(options, 0));
    const TestModel banded = load(recipe, options, std::make_unique<WithCache>(options, size_t{48} << 10));
    bool has_chain = false;
    const Tensors results = banded.session->run(
        banded.feeds, {.observe = [&](const StepReport& step) { has_chain |= step.kernel == "chain"; }});
    const Tensors expected = whole.session->run(whole.feeds);
    for (size_t index = 0; index < results.size(); ++index) expect_close(results[index], expected[index], 0);
    chained += has_chain ? 1 : 0;
  }
  return chained;
}

Value* convolve(TestGraph& graph, Value* x, const Shape& weight, const Attributes& attributes = {}) {
  return graph.op("Conv", {x, graph.weight(weight), graph.weight({weight[0]})}, attributes);
}

TEST(Chains, AnInvertedResidualBlockIsChained) {
  for (const Precision precision : {Precision::kModel, Precision::kBf16}) {
    const auto recipe = [](TestGraph& graph) -> Values {
      Value* x = convolve(graph, graph.input({1, 3, 61, 14}), {8, 3, 3, 3}, {{"auto_pad", "SAME_LOWER"}});
      Value* wide = graph.op("Relu", {convolve(graph, x, {48, 8, 1, 1})});
      wide = convolve(graph, wide, {48, 1, 3, 3}, {{"group", 48}, {"pads", Integers{1, 1, 1, 1}}});
      return {graph.op("Add", {x, convolve(graph, graph.op("HardSwish", {wide}), {8, 48, 1, 1})})};
    };
    EXPECT_EQ(expect_same_in_bands(recipe, precision), 2);
  }
}

TEST(Chains, RowsNeedNoWindow) {
  for (const Precision precision : {Precision::kModel, Precision::kBf16}) {
    const auto recipe = [](TestGraph& graph) -> Values {
      Value* x = graph.input({2, 701, 12});
      Value* normal = graph.op("LayerNormalization", {x, graph.weight({12}), graph.weight({12})});
      Value* hidden = graph.op("Gelu", {graph.op("MatMul", {normal, graph.weight({12, 40})})});
      Value* sum = graph.op("Add", {x, graph.op("MatMul", {hidden, graph.weight({40, 12})})});
      return {graph.op("Softmax", {graph.op("Mul", {sum, graph.input({2, 1, 12})})})};
    };
    EXPECT_EQ(expect_same_in_bands(recipe, precision), 2);
  }
}

TEST(Chains, OperatorsAcrossRowsEndAChain) {
  const auto recipe = [](TestGraph& graph) -> Values {
    Value* x = graph.op("Sin", {graph.op("Exp", {graph.input({4, 500, 24})})});
    x = graph.op("Cos", {graph.op("Softmax", {x}, {{"axis", 1}})});
    x = graph.op("Add", {graph.op("Sin", {x}), graph.input({500, 24})});
    x = graph.op("LayerNormalization", {x, graph.weight({500, 24})}, {{"axis", 1}});
    return {graph.op("Exp", {graph.op("Concat", {x, graph.op("Sin", {x})}, {{"axis", 1}})})};
  };
  EXPECT_EQ(expect_same_in_bands(recipe), 2);
}

class RandomNetwork {
 public:
  explicit RandomNetwork(int seed) : random_(seed) {}

  Values build(TestGraph& graph) {
    const bool is_line = pick({0, 0, 1}) == 1;
    Shape input = {pick({1, 1, 2, 13}), kChannels, is_line ? pick({900, 1403}) : pick({70, 97, 150})};
    if (!is_line) input.push_back(pick({1, 9, 16}));
    rank_ = std::ssize(input) - 2;
    Value* x = add_window(graph, graph.input(input), true);
    Values outputs;
    for (int layer = 0; layer < 4; ++layer) {
      const int64_t kind = pick({0, 1, 2, 3});
      Value* branch = add_window(graph, x, kind != 0);
      if (kind == 1) branch = graph.op("Add", {x, add_window(graph, branch, true)});
      if (kind == 2)
        branch = convolve(graph, graph.op("Concat", {x, branch}, {{"axis", 1}}), weight_of(2 * kChannels, 1));
      if (kind == 3) branch = graph.op("Mul", {graph.op("Sigmoid", {branch}), x});
      if (pick({0, 0, 1}) == 1) outputs.push_back(x);
      x = graph.op("Tanh", {branch});
    }
    outputs.push_back(x);
    return outputs;
  }

 private:
  // Too few for Winograd's method.
  static constexpr int64_t kChannels = 12;

  int64_t pick(std::initializer_list<int64_t> choices) { return choices.begin()[random_() % choices.size()]; }

  // Along the first spatial axis; any other has `rest`.
  Integers along_lines(int64_t value, int64_t rest) const {
    Integers values(rank_, rest);
    values[0] = value;
    return values;
  }

  Shape weight_of(int64_t inputs, int64_t taps) const {
    Shape shape = along_lines(taps, 1);
    shape.insert(shape.begin(), {kChannels, inputs});
    return shape;
  }

  Value* add_window(TestGraph& graph, Value* x, bool keeps_size) {
    const int64_t kind = pick({0, 0, 1, 2, 3});
    const int64_t taps = pick({1, 2, 3, 5});
    const int64_t dilation = kind < 2 ? pick({1, 1, 2}) : 1;
    const int64_t reach = (taps - 1) * dilation;
    Integers pads(2 * rank_);
    pads[0] = pick({0, reach / 2, reach});
    pads[rank_] = keeps_size ? reach - pads[0] : pick({reach / 2, reach});
    Attributes attributes = {{"kernel_shape", along_lines(taps, 1)},
                             {"strides", along_lines(keeps_size ? 1 : pick({1, 2, 3}), 1)},
                             {"dilations", along_lines(dilation, 1)},
                             {"pads", pads}};
    if (kind == 2) return graph.op("MaxPool", {x}, attributes);
    if (kind == 3) {
      attributes.set({"count_include_pad", pick({0, 1})});
      return graph.op("AveragePool", {x}, attributes);
    }
    attributes.set({"group", kind == 0 ? 1 : kChannels});
    return convolve(graph, x, weight_of(kind == 0 ? kChannels : 1, taps), attributes);
  }

  std::mt19937 random_;
  int64_t rank_ = 0;
};

TEST(Chains, RandomNetworksGiveTheSameBits) {
  constexpr int kSeeds = 60;
  int chained = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE(seed);
    chained += expect_same_in_bands([&](TestGraph& graph) { return RandomNetwork(seed).build(graph); },
                                    seed % 3 == 0 ? Precision::kBf16 : Precision::kModel);
  }
  EXPECT_GT(chained, kSeeds);
}

}  // namespace
}  // namespace doppio::testing
