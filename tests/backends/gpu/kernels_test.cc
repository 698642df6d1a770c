// Every kernel but the products and attention.
#include <cmath>
#include <numeric>
#include <set>

#include "gpu_test.h"

namespace doppio::agreement {
namespace {

// Wide and scalar rows, each kind of broadcast, and more than one block.
const std::pair<Shape, Shape> kBroadcasts[] = {
    {{3, 8}, {3, 8}}, {{5, 7}, {7}}, {{2, 1, 12}, {3, 1}},
    {{}, {4, 300}},   {{}, {}},      {{2, 1, 3, 1, 4}, {5, 1, 2, 4}},
    {{0, 4}, {4}}};
constexpr DType kWidths[] = {DType::kUint8, kHalf, kFloat, DType::kInt64};

TEST_F(Gpu, BinaryOperatorsBroadcast) {
  for (const DType dtype : {kFloat, kHalf, DType::kInt64, DType::kInt32}) {
    for (const auto& [left, right] : kBroadcasts) {
      for (const char* op : {"Add", "Sub", "Mul", "Div", "Max", "Min", "Equal", "Less", "LessOrEqual",
                             "Greater", "GreaterOrEqual"}) {
        expect_agreement(op, {random(dtype, left, -5, 5), random(dtype, right, 1, 4)});
      }
      expect_agreement("Where", {random(DType::kBool, left, 0, 2), random(dtype, right, -9, 9),
                                 random(dtype, left, -9, 9)});
    }
  }
}

TEST_F(Gpu, LogicalOperatorsBroadcast) {
  for (const auto& [left, right] : kBroadcasts) {
    for (const char* op : {"And", "Or", "Xor", "Equal"}) {
      expect_agreement(op, {random(DType::kBool, left, 0, 2), random(DType::kBool, right, 0, 2)});
    }
    expect_agreement("Not", {random(DType::kBool, left, 0, 2)});
  }
}

TEST_F(Gpu, UnaryOperatorsAgree) {
  for (const DType dtype : float_types()) {
    for (const Shape& shape : {Shape{3, 101}, Shape{2, 600}}) {
      for (const char* op : {"Abs", "Neg", "Ceil", "Floor", "Round", "Sin", "Cos", "Erf", "Exp", "Relu",
                             "LeakyRelu", "HardSigmoid", "HardSwish", "Sigmoid", "Swish", "Tanh", "Gelu"}) {
        expect_agreement(op, {random(dtype, shape, -5, 5)});
      }
      for (const char* op : {"Sqrt", "Log", "Reciprocal"})
        expect_agreement(op, {random(dtype, shape, 0.1, 9)});
      expect_agreement("Gelu", {random(dtype, shape, -5, 5)}, {{"approximate", "tanh"}});
      expect_agreement("Clip", {random(dtype, shape), {}, constant(Tensor::scalar(0.5, dtype))});
      expect_agreement("Clip",
                       {random(dtype, shape), Tensor::scalar(-0.5, dtype), Tensor::scalar(0.25, dtype)});
      expect_agreement("Pow", {random(dtype, shape, 0.1, 3), random(dtype, shape, -2, 2)});
      expect_agreement("Pow", {random(dtype, shape, -3, 3), constant(Tensor::scalar(3, DType::kInt64))});
      expect_agreement("PRelu", {random(dtype, shape), random(dtype, {shape[1]})});
    }
  }
}

TEST_F(Gpu, NanAndInfinityPassThrough) {
  const Tensor special = floats({NAN, INFINITY, -INFINITY, 1}, {4});
  for (const char* op : {"Relu", "Sigmoid", "Tanh", "IsNaN"}) expect_agreement(op, {special});
  for (const char* op : {"Max", "Min", "Equal", "Less"})
    expect_agreement(op, {special, special.reshaped({4, 1})});
}

TEST_F(Gpu, CastsBetweenEveryPairOfTypes) {
  constexpr DType kTypes[] = {kFloat,        kHalf,        DType::kBfloat16, DType::kInt64,
                              DType::kInt32, DType::kInt8, DType::kUint8,    DType::kBool};
  for (const DType from : kTypes) {
    for (const DType to : kTypes) {
      const double low = is_signed(from) && is_signed(to) ? -3 : 0;
      expect_agreement("Cast", {random(from, {4, 9}, low, 3)}, {{"to", static_cast<int>(to)}});
    }
  }
  expect_agreement("Add", {Tensor::from(Integers{(int64_t{1} << 60) + 1}), Tensor::from(Integers{2})});
}

TEST_F(Gpu, CopiesAgreeForEveryElementWidth) {
  for (const DType dtype : kWidths) {
    const auto data = [&](const Shape& shape) { return random(dtype, shape, 0, 200); };
    expect_agreement("Transpose", {data({2, 3, 5, 16})}, {{"perm", Integers{0, 2, 1, 3}}});
    expect_agreement("Transpose", {data({2, 3, 17, 19})}, {{"perm", Integers{0, 2, 3, 1}}});
    expect_agreement("Expand", {data({3, 1, 8}), integers({2, 1, 5, 1})});
    expect_agreement("Expand", {data({}), integers({7})});
    expect_agreement("Tile", {data({2, 1, 6}), integers({2, 3, 4})});
    expect_agreement("Slice", {data({4, 32}), integers({1, 2}), integers({3, 18})});
    expect_agreement("Slice",
                     {data({9, 16}), integers({-1}), integers({-100}), integers({0}), integers({-2})});
    expect_agreement("Slice", {data({3, 16}), integers({14}), integers({0}), integers({1}), integers({-3})});
    expect_agreement("Concat", {data({2, 1, 8}), data({2, 0, 8}), data({2, 5, 8})}, {{"axis", 1}});
    expect_agreement("Concat", {data({3, 3}), data({3, 16})}, {{"axis", -1}});
    expect_agreement("Split", {data({3, 25}), integers({16, 0, 1, 8})}, {{"axis", 1}}, 4);
    expect_agreement("Pad", {data({3, 16}), integers({1, 2, 0, 6})});
    expect_agreement("Pad", {data({3, 16}), integers({1, 2}), data({}), integers({0})});
  }
}

TEST_F(Gpu, GathersAgreeForEveryElementWidth) {
  for (const DType dtype : kWidths) {
    const auto data = [&](const Shape& shape) { return random(dtype, shape, 0, 200); };
    const auto indices = [](const Shape& shape, int extent) {
      return random(DType::kInt64, shape, -extent - 0.9, extent);
    };
    expect_agreement("Gather", {data({50, 48}), indices({3, 11}, 50)});
    expect_agreement("Gather", {data({2, 5, 6}), indices({}, 5)}, {{"axis", 1}});
    expect_agreement("Gather", {data({4, 7}), random(DType::kInt32, {9}, 0, 7)}, {{"axis", -1}});
    expect_agreement("GatherElements", {data({4, 6, 5}), indices({3, 9, 4}, 6)}, {{"axis", 1}});
    expect_agreement("GatherND", {data({5, 5}), indices({2, 1, 7, 2}, 5)});
    expect_agreement("GatherND", {data({3, 4, 4, 8}), indices({3, 5, 2}, 4)}, {{"batch_dims", 1}});
  }
}

TEST_F(Gpu, ScatterReplacesTheRowsThatItNames) {
  for (const DType dtype : kWidths) {
    expect_agreement("ScatterND",
                     {random(dtype, {4, 3, 8}, 0, 9), Tensor::from(Integers{3, -1, 0, 1}, {2, 2}),
                      random(dtype, {2, 8}, 10, 19)});
    expect_agreement("ScatterND",
                     {random(dtype, {4, 3}, 0, 9), Tensor::from(Integers{}, {0, 1}), random(dtype, {0, 3})});
  }
}

TEST_F(Gpu, RecurrencesRunBothWaysToEachSequencesLength) {
  constexpr int64_t kHidden = 37;
  for (const int64_t gates : {1, 3, 4}) {
    const auto state = [&] { return random(kFloat, {2, 3, kHidden}); };
    const Inputs inputs = {random(kFloat, {6, 3, 2 * gates * kHidden}),
                           random(kFloat, {2, gates * kHidden, kHidden}, -0.2, 0.2),
                           random(kFloat, {2, 2 * gates * kHidden}),
                           Tensor::from(std::vector<int32_t>{6, 0, 4}),
                           state(),
                           gates == 4 ? state() : Tensor()};
    const Attributes attributes = {
        {"gates", gates}, {"direction", "bidirectional"}, {"linear_before_reset", 1}};
    expect_agreement("doppio.Recurrence", inputs, attributes, gates == 4 ? 3 : 2);
    expect_agreement("doppio.Recurrence", {inputs[0], inputs[1]}, attributes);
  }
}

TEST_F(Gpu, NoiseHasItsMomentsAndDiffersInEveryReplay) {
  const Inputs inputs = {random(kFloat, {200'000})};
  const Network network = [](Builder& builder, const Values& in) {
    return Values{builder.op("RandomNormalLike", in, {{"mean", 1.0F}, {"scale", 2.0F}}),
                  builder.op("RandomUniformLike", in), builder.op("Neg", in)};
  };
  const auto session = load(network, inputs, options_);
  std::set<float> firsts;
  for (int turn = 0; turn < 4; ++turn) {
    const Tensors outputs = session->run(variables(inputs));
    for (const auto& [index, mean, square] : {std::tuple{0, 1.0, 5.0}, std::tuple{1, 0.5, 1.0 / 3}}) {
      const std::vector<double> drawn = outputs[index].to_doubles();
      const auto count = static_cast<double>(drawn.size());
      EXPECT_NEAR(std::accumulate(drawn.begin(), drawn.end(), 0.0) / count, mean, 0.03 * mean);
      EXPECT_NEAR(std::inner_product(drawn.begin(), drawn.end(), drawn.begin(), 0.0) / count, square,
                  0.03 * square);
    }
    firsts.insert(outputs[0].to_floats()[0]);
  }
  EXPECT_EQ(firsts.size(), 4U);
}

TEST_F(Gpu, AShortFourierTransformIsAProduct) {
  for (const int64_t parts : {1, 2}) {
    const Attributes sides = {{"onesided", parts == 1 ? 1 : 0}};
    const Input step = constant(Tensor::from(Integers{7}, {}));
    expect_agreement("DFT", {random(kFloat, {3, 20, parts})}, sides);
    for (const bool is_constant : {false, true})
      expect_agreement("STFT", {random(kFloat, {2, 99, parts}), step, {random(kFloat, {20}), is_constant}},
                       sides);
  }
}

TEST_F(Gpu, ReductionsTakeAnyAxes) {
  const std::pair<Shape, Integers> cases[] = {
      {{2, 7, 7, 70}, {1, 2}}, {{5, 1000}, {-1}}, {{3, 4, 5, 6}, {0, 2}}, {{3, 4, 5, 6}, {1, 3}},
      {{700, 3}, {0}},         {{6, 1}, {1}},     {{9, 11}, {}}};
  for (const DType dtype : {kFloat, kHalf, DType::kInt64}) {
    for (const auto& [shape, axes] : cases) {
      for (const char* op :
           {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceSumSquare"}) {
        expect_agreement(op, {random(dtype, shape, -2, 6), integers(axes)}, {{"keepdims", 0}});
      }
    }
  }
  expect_agreement("ReduceL2", {random(kFloat, {4, 50}), integers({1})});
  expect_agreement("ReduceProd", {random(kFloat, {4, 9}, 0.5, 2), integers({1})});
}

TEST_F(Gpu, NormsAndSoftmaxTakeAnyLength) {
  for (const DType dtype : float_types()) {
    for (const int64_t length : {1, 7, 32, 197, 768, 5000}) {
      const Tensor rows = random(dtype, {2, 3, length}, -3, 5);
      expect_agreement("LayerNormalization", {rows, random(dtype, {length}), random(dtype, {length})});
      expect_agreement("LayerNormalization", {rows, random(dtype, {3, length})}, {{"axis", 1}});
      expect_agreement("RMSNormalization", {rows, random(dtype, {length})});
      expect_agreement("Softmax", {rows});
      expect_agreement("Softmax", {rows}, {{"axis", 1}});
      expect_agreement("LogSoftmax", {rows});
    }
  }
}

TEST_F(Gpu, LogSoftmaxKeepsASmallLoss) {
  const float loss = -run(single("LogSoftmax"), {floats({20, 0, 0}, {3})})[0].to_floats()[0];
  EXPECT_FLOAT_EQ(loss, 2 * std::exp(-20.0F));
}

TEST_F(Gpu, LayerNormDoesNotOverflowFloat16) {
  const Tensors result = run(single("LayerNormalization"), {floats({300, -300, 300, -300}, {1, 4}, kHalf),
                                                            floats({1, 1, 1, 1}, {4}, kHalf)});
  EXPECT_EQ(result[0].to_floats(), (std::vector<float>{1, -1, 1, -1}));
}

TEST_F(Gpu, PoolsAgreeAtTheEdges) {
  const Attributes windows[] = {
      {{"kernel_shape", Integers{3, 3}}, {"strides", Integers{2, 2}}, {"pads", Integers{1, 1, 1, 1}}},
      {{"kernel_shape", Integers{3, 2}},
       {"strides", Integers{2, 3}},
       {"pads", Integers{1, 0, 1, 1}},
       {"ceil_mode", 1}},
      {{"kernel_shape", Integers{2, 2}}, {"dilations", Integers{2, 3}}}};
  for (const DType dtype : float_types()) {
    for (const int64_t channels : {3, 16}) {
      for (Attributes attributes : windows) {
        const Tensor images = random(dtype, {2, 10, 9, channels}, -2, 1);
        expect_agreement("doppio.MaxPool", {images}, attributes);
        expect_agreement("doppio.AveragePool", {images}, attributes);
        attributes.set({"count_include_pad", 1});
        expect_agreement("doppio.AveragePool", {images}, attributes);
      }
    }
    expect_agreement("doppio.MaxPool", {random(dtype, {2, 11, 4})}, {{"kernel_shape", Integers{3}}});
  }
}

}  // namespace
}  // namespace doppio::agreement
