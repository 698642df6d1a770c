#include <random>
#include <thread>

#include "runtime/arena.h"
#include "test_graph.h"

namespace doppio::testing {
namespace {

TEST(Arena, BuffersThatAreAliveTogetherNeverOverlapAndOthersShare) {
  std::mt19937 random;
  std::vector<ArenaBuffer> buffers;
  size_t total = 0;
  for (size_t step = 0; step < 500; ++step) {
    total += buffers.emplace_back(ArenaBuffer{random() % 100000, step, step + random() % 8}).bytes;
  }
  std::vector<ArenaBuffer*> pointers;
  for (ArenaBuffer& buffer : buffers) pointers.push_back(&buffer);
  const size_t size = lay_out_arena(pointers);

  EXPECT_LT(size, total / 20);
  for (const ArenaBuffer& earlier : buffers) {
    ASSERT_LE(earlier.offset + earlier.bytes, size);
    for (size_t step = earlier.first_step + 1; step <= std::min(earlier.last_step, buffers.size() - 1);
         ++step) {
      const ArenaBuffer& later = buffers[step];
      ASSERT_TRUE(earlier.offset + earlier.bytes <= later.offset ||
                  later.offset + later.bytes <= earlier.offset);
    }
  }
}

TEST(Outputs, ALargeOnesMemoryIsReusedOnlyOnceItIsFreedAndOutlivesTheModel) {
  constexpr int64_t kCount = 1 << 19;
  TestModel model =
      load([](TestGraph& graph) -> Values { return {graph.op("Neg", {graph.input({kCount})})}; });
  const Tensor kept = model.session->run(model.feeds)[0];
  const std::byte* freed = model.session->run({random_tensor({kCount})})[0].bytes();
  const Tensor taking_its_place = Tensor::allocate(DType::kFloat32, {kCount});
  EXPECT_NE(freed, kept.bytes());
  EXPECT_EQ(model.session->run({random_tensor({kCount})})[0].bytes(), freed);

  model.session.reset();
  EXPECT_EQ(kept.data<float>()[kCount - 1], -model.feeds[0].data<float>()[kCount - 1]);
}

std::vector<Stage> stages_of(const TestModel& model) { return split_into_stages(model.session->graph()); }

TEST(Stages, ShapeArithmeticIsDoneWhilePlanning) {
  const TestModel model = load([](TestGraph& graph) -> Values {
    Value* x = graph.input({2, 3, 4});
    Value* rows = graph.op("ReduceProd", {graph.op("Shape", {x}, {{"end", 2}})});
    return {graph.op(
        "Relu", {graph.op("Reshape", {x, graph.op("Concat", {rows, graph.integers({-1})}, {{"axis", 0}})})})};
  });
  EXPECT_EQ(stages_of(model).size(), 1U);
  int steps = 0;
  EXPECT_EQ(
      model.session->run({random_tensor({5, 2, 4})}, {.observe = [&](const StepReport&) { ++steps; }})[0]
          .shape(),
      (Shape{10, 4}));
  EXPECT_EQ(steps, 1);
}

TEST(Stages, AShapeThatDependsOnDataSplitsThePlanAndIsPartOfItsKey) {
  const TestModel model = load([](TestGraph& graph) -> Values {
    Value* length = graph.cast(graph.op("ReduceSum", {graph.input({2})}), DType::kInt64);
    return {graph.op("Expand", {graph.number(7), length})};
  });
  EXPECT_EQ(stages_of(model).size(), 2U);
  for (const float half : {1.0F, 20000.0F, 1.0F, 0.0F}) {
    const Tensor result = model.session->run({Tensor::from(std::vector{half, half})})[0];
    EXPECT_EQ(result.to_floats(), std::vector<float>(static_cast<size_t>(2 * half), 7));
  }
}

TEST(Plan, AValueIsOverwrittenOnlyAfterItsLastReader) {
  const TestModel model = load([](TestGraph& graph) -> Values {
    Value* square = graph.op("Mul", {graph.input(Tensor::from(std::vector<float>{2, 3})), graph.number(2)});
    Value* view = graph.reshape(square, {1, 2});
    Value* more = graph.op("Add", {square, graph.number(1)});
    return {graph.op("Neg", {graph.op("Sub", {more, view})})};
  });
  EXPECT_EQ(model.session->run(model.feeds)[0].to_floats(), (std::vector<float>{-1, -1}));
  EXPECT_EQ(model.feeds[0].to_floats(), (std::vector<float>{2, 3}));
}

TEST(Plan, TheNextOneDecidesAgainOnlyWhereTheInputsChanged) {
  const TestModel model = load([](TestGraph& graph) -> Values {
    Value* steady = graph.op("Tanh", {graph.input({1, 4})});
    return {graph.op("Concat", {graph.input({2, 4}), steady}, {{"axis", 0}})};
  });
  const Environment& environment = model.session->environment();
  const Stage stage = stages_of(model).at(0);
  const Plan first = make_plan(environment, stage, model.feeds, nullptr);
  const Plan second = make_plan(environment, stage, Tensors{model.feeds[0], random_tensor({3, 4})}, &first);
  for (const Node* node : stage.nodes)
    EXPECT_EQ(first.decisions.at(node) == second.decisions.at(node), node->is("Tanh")) << node->op();
  EXPECT_EQ(second.outputs[0].shape, (Shape{4, 4}));
}

TEST(Plan, ANodeIsDecidedAgainWhenOnlyAComputedConstantChanged) {
  const TestModel model = load([](TestGraph& graph) -> Values {
    Value* x = graph.input(Tensor::from(std::vector<float>{1, 2}));
    Value* rows = graph.cast(graph.op("Shape", {graph.input({2, 4})}, {{"end", 1}}), DType::kFloat32);
    return {graph.op("Pow", {x, rows})};
  });
  for (const int64_t rows : {2, 3, 4}) {
    EXPECT_EQ(model.session->run({model.feeds[0], random_tensor({rows, 4})})[0].to_floats(),
              (std::vector<float>{1, static_cast<float>(1 << rows)}));
  }
}

TEST(Plan, AResultPastTheMemoryLimitIsRefusedBeforeItIsAllocated) {
  const auto recipe = [](TestGraph& graph) -> Values {
    return {graph.op("Expand", {graph.input({1}), graph.integers({int64_t{1} << 40})})};
  };
  const TestModel model = load(recipe, {.memory_limit = 1 << 20});
  const std::string message = message_of(Fault::kLimit, [&] { model.session->run(model.feeds); });
  EXPECT_NE(message.find("(Expand)"), std::string::npos) << message;
  EXPECT_NE(message.find("the memory limit is 1048576"), std::string::npos) << message;
}

TEST(ControlFlow, AnEndlessLoopCanBeCancelled) {
  const TestModel model = load([](TestGraph& graph) -> Values {
    const auto body = std::make_shared<Graph>();
    body->add_input("trip", {});
    body->add_output(body->add_input("condition", {.dtype = DType::kBool}));
    body->add_output(body->add_input("carried", {.dtype = DType::kFloat32}));
    return {graph.op("Loop", {nullptr, nullptr, graph.input({1})}, {{"body", body}})};
  });
  int polls = 0;
  message_of(Fault::kCancelled,
             [&] { model.session->run(model.feeds, {.cancelled = [&] { return ++polls > 1000; }}); });
}

Values small_transformer(TestGraph& graph) {
  Value* hidden = graph.op("Gelu", {graph.op("MatMul", {graph.input({1, 32}), graph.weight({32, 64})})});
  Value* scores = graph.op("Softmax", {graph.op("MatMul", {hidden, graph.transpose(hidden, {1, 0})})});
  return {graph.op("LayerNormalization", {graph.op("MatMul", {scores, hidden}), graph.weight({64})})};
}

// Winograd, depthwise and 8-bit convolutions, whose weights are packed by whichever run is first.
Values small_image_network(TestGraph& graph) {
  const Integers pads = {1, 1, 1, 1};
  Value* x = graph.op("Conv", {graph.input({1, 16, 12, 12}), graph.weight({16, 16, 3, 3})}, {{"pads", pads}});
  x = graph.op("Conv", {graph.op("Relu", {x}), graph.weight({16, 1, 3, 3})}, {{"pads", pads}, {"group", 16}});
  const Values bytes = graph.op("DynamicQuantizeLinear", {x}, {}, 3);
  Value* sums = graph.op("ConvInteger",
                         {bytes[0], graph.constant(random_tensor({24, 16, 1, 1}, DType::kInt8)), bytes[2]});
  return {graph.op("Mul", {graph.cast(sums, DType::kFloat32), bytes[1]})};
}

// More shapes than the plan cache holds, so plans are evicted while they run.
void share_between_eight_threads(const Recipe& recipe, Shape (*shape_of)(int64_t size), int model_threads) {
  constexpr int kShapes = 50;
  const TestModel alone = load(recipe, {.threads = model_threads});
  Tensors inputs;
  Tensors expected;
  for (int64_t size = 1; size <= kShapes; ++size) {
    expected.push_back(alone.session->run({inputs.emplace_back(random_tensor(shape_of(size)))})[0]);
  }

  const TestModel shared = load(recipe, {.threads = model_threads});
  std::vector<std::thread> threads(8);
  for (int thread = 0; thread < std::ssize(threads); ++thread) {
    threads[thread] = std::thread([&, thread] {
      for (int run = 0; run < kShapes; ++run) {
        const int index = (run * 7 + thread * 3) % kShapes;
        EXPECT_TRUE(is_identical(shared.session->run({inputs[index]})[0], expected[index]));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

// Runs take turns at a model's workers, which could hide a race, so the model also goes without them.
TEST(Session, EightThreadsShareOneModelOnChangingShapes) {
  for (const int model_threads : {1, 2}) {
    share_between_eight_threads(
        small_transformer,
        [](int64_t size) {
          return Shape{size, 32};
        },
        model_threads);
    share_between_eight_threads(
        small_image_network,
        [](int64_t size) {
          return Shape{1, 16, size, 12};
        },
        model_threads);
  }
}

}  // namespace
}  // namespace doppio::testing
