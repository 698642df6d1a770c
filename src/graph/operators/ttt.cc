#include "graph/operators/ttt.h"

#include "graph/operators/families.h"
#include "graph/operators/language_rules.h"

namespace doppio {

void TttLinear::check() const {
  constexpr int64_t kMostHeads = 4096;
  if (heads < 1 || heads > kMostHeads) reject("TTT-Linear takes 1 to {} heads, not {}", kMostHeads, heads);
  if (depth < 2 || depth > kDeepest || depth % 2 != 0)
    reject("the size of TTT-Linear's heads must be even, and 2 to {}, but is {}", kDeepest, depth);
  if (batch < 1 || batch > kLargestBatch)
    reject("a mini-batch must have 1 to {} tokens, not {}", kLargestBatch, batch);
}

TttLinear TttLinear::read(const Attributes& attributes) {
  return {attributes.integer("heads"), attributes.integer("depth"), attributes.integer("batch"),
          attributes.real("rate")};
}

Attributes TttLinear::write() const {
  return {{"heads", heads}, {"depth", depth}, {"batch", batch}, {"rate", rate}};
}

void BitTtt::check() const {
  if (depth < 1 || depth > kDeepest)
    reject("Bit-TTT's state must have 1 to {} rows, not {}", kDeepest, depth);
  // A step multiplies the error by 1 - rate.
  if (!(rate >= 0 && rate < 2))
    reject("Bit-TTT's rate must be under 2, or its state diverges, but is {}", rate);
}

BitTtt BitTtt::read(const Attributes& attributes) {
  return {attributes.integer("depth"), attributes.real("rate")};
}

Attributes BitTtt::write() const { return {{"depth", depth}, {"rate", rate}}; }

namespace operators {
namespace {

void infer_ttt_linear(Inference& node) {
  using Op = TttLinear;
  const Op op = Op::read(node.attributes());
  op.check();
  const Dim tokens = expect_slots(node, 3 * op.width(), op.state_size());
  expect_input(node, Op::kPositions, DType::kInt32, {tokens}, "the positions");
  expect_input(node, Op::kHidden, DType::kFloat32, {tokens, op.width()}, "the hidden state");
  expect_input(node, Op::kRateWeights, DType::kFloat32, {op.heads, op.width()}, "the rates' weights");
  expect_input(node, Op::kRateBiases, DType::kFloat32, {op.heads}, "the rates' biases");
  expect_input(node, Op::kInitial, DType::kFloat32, {op.heads, op.depth + 1, op.depth}, "the first weights");
  expect_input(node, Op::kNorm, DType::kFloat32, {op.heads, 2, op.depth}, "the norm");
  expect_input(node, Op::kSteps, DType::kFloat32, {op.batch}, "the steps");
  expect_input(node, Op::kTurns, DType::kFloat32, {op.batch, op.depth}, "the rotation");
  node.set_shape({tokens, op.width()});
}

void infer_bit_ttt(Inference& node) {
  const BitTtt op = BitTtt::read(node.attributes());
  op.check();
  node.set_shape({expect_slots(node, op.depth, op.state_size()), op.depth});
}

constexpr Schema kTttSchemas[] = {
    {.name = "doppio.BitTtt",
     .inputs = {SlotOperator::kFirstOwn},
     .updates = inputs_at(SlotOperator::kState),
     .shapes = infer_bit_ttt},
    {.name = "doppio.TttLinear",
     .inputs = {TttLinear::kInputCount},
     .updates = inputs_at(SlotOperator::kState),
     .shapes = infer_ttt_linear},
};

}  // namespace

Family ttt() { return kTttSchemas; }

}  // namespace operators
}  // namespace doppio
