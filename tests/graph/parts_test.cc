#include "graph/parts.h"

#include "test_graph.h"

namespace doppio::testing {
namespace {

TEST(Invariants, AreTheLastValuesThatNothingVaryingReaches) {
  Graph graph;
  TestGraph builder(graph);
  Value* x = builder.input({3, 4});
  Value* context = builder.input({3, 4});
  Value* keys = builder.op("Tanh", {builder.op("MatMul", {context, builder.weight({4, 4})})});
  Value* noisy = builder.op("Neg", {builder.op("RandomNormalLike", {keys})});
  Value* ones = builder.op("Expand", {builder.number(1), builder.op("Shape", {keys})});
  Value* unread = builder.op("Exp", {context});
  graph.add_output(builder.op("Add", {builder.op("Add", {builder.op("Mul", {x, keys}), noisy}), ones}));

  EXPECT_EQ(find_invariants(graph, {x}), Values{keys});
  EXPECT_EQ(find_invariants(graph, {x, context}), Values{});
  graph.add_output(unread);
  EXPECT_EQ(find_invariants(graph, {x}), (Values{keys, unread}));
}

TEST(Parts, StopAtTheirSubstitutesAndShareTheirWeights) {
  Graph source;
  TestGraph builder(source);
  Value* weight = builder.weight({4, 4});
  Value* hidden = builder.op("Tanh", {builder.input({3, 4})});
  Value* result = builder.op("MatMul", {hidden, weight});

  Graph target;
  Value* given = target.add_input("hidden", *hidden);
  const Value* copy = append_part(target, source, {{hidden, given}}, {result})[0];
  ASSERT_EQ(target.nodes().size(), 1);
  EXPECT_EQ(copy->producer->input(0), given);
  EXPECT_EQ(copy->producer->input(1)->constant.address(), weight->constant.address());
  EXPECT_EQ(copy->shape, result->shape);
}

}  // namespace
}  // namespace doppio::testing
