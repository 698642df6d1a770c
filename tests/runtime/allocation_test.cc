// Counts this program's allocations, by replacing operator new.
#include <malloc.h>

#include <atomic>
#include <cstdlib>

#include "test_graph.h"

namespace {

std::atomic<int64_t> allocation_count = 0;
std::atomic<int64_t> allocated_bytes = 0;
std::atomic<int64_t> live_bytes = 0;

void* allocate(size_t size) noexcept {
  void* block = std::malloc(size == 0 ? 1 : size);
  const auto bytes = static_cast<int64_t>(malloc_usable_size(block));
  ++allocation_count;
  allocated_bytes += bytes;
  live_bytes += bytes;
  return block;
}

__attribute__((noinline)) void release(void* block) noexcept {
  live_bytes -= static_cast<int64_t>(malloc_usable_size(block));
  std::free(block);
}

}  // namespace

void* operator new(size_t size) {
  if (void* block = allocate(size)) return block;
  throw std::bad_alloc();
}
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept { return allocate(size); }
void operator delete(void* block) noexcept { release(block); }
void operator delete(void* block, size_t /*size*/) noexcept { release(block); }

namespace doppio::testing {
namespace {

Values small_network(TestGraph& graph) {
  const Attributes same = {{"pads", Integers{1, 1, 1, 1}}};
  Value* x = graph.op("Relu",
                      {graph.op("Conv", {graph.input({1, 16, 16, 16}), graph.weight({16, 16, 3, 3})}, same)});
  x = graph.op("MaxPool", {graph.op("Concat", {x, x}, {{"axis", 1}})}, {{"kernel_shape", Integers{2, 2}}});
  x = graph.op("Flatten", {graph.op("GlobalAveragePool", {x})});
  return {graph.op("Softmax", {graph.op("MatMul", {x, graph.weight({32, 10})})})};
}

TEST(Allocation, AWarmRunIntoTheCallersTensorsAllocatesNothing) {
  const TestModel model = load(small_network, {.threads = 2});
  const Tensor expected = model.session->run(model.feeds)[0];
  const Tensor target = Tensor::zeros(DType::kFloat32, expected.shape());
  const auto fill = [&](std::span<Tensor> inputs, std::span<Tensor> outputs) {
    inputs[0] = model.feeds[0];
    outputs[0] = target;
  };

  const int64_t before = allocation_count;
  model.session->run({}, fill, [](std::span<Tensor>, std::span<Tensor>) {});
  EXPECT_EQ(allocation_count, before);
  EXPECT_TRUE(is_identical(target, expected));
}

TEST(Allocation, MemoryStaysFlatOverTenThousandNewShapes) {
  const TestModel model = load([](TestGraph& graph) -> Values {
    return {graph.op("Softmax", {graph.op("MatMul", {graph.input({1, 1, 2}), graph.weight({2, 3})})})};
  });
  int64_t settled = 0;
  for (int64_t run = 0; run < 10000; ++run) {
    model.session->run({Tensor::zeros(DType::kFloat32, {1 + run / 100, 1 + run % 100, 2})});
    if (run == 100) settled = live_bytes;
  }
  EXPECT_LT(live_bytes - settled, 4096);
}

// Bytes stand in for time, which a test cannot measure reliably.
TEST(Allocation, LoadingAndPlanningGrowLinearlyToAHundredThousandNodes) {
  const auto bytes_for = [](int nodes) {
    const int64_t before = allocated_bytes;
    const TestModel model = load([=](TestGraph& graph) -> Values {
      Value* shared = graph.input(Tensor::from(std::vector<float>{1}));
      Value* total = shared;
      for (int node = 0; node < nodes; ++node) total = graph.op("Add", {total, shared});
      return {total};
    });
    EXPECT_EQ(model.session->run(model.feeds)[0].to_floats()[0], static_cast<float>(nodes + 1));
    return allocated_bytes - before;
  };
  EXPECT_LT(bytes_for(100000), 12 * bytes_for(10000));
}

}  // namespace
}  // namespace doppio::testing
