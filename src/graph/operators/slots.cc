#include "graph/operators/slots.h"

#include "graph/operators/families.h"
#include "graph/operators/language_rules.h"

namespace doppio {

void GatedRecurrence::check() const {
  constexpr int64_t kLargest = 4096;
  for (const int64_t size : {heads, groups, key_depth, value_depth}) {
    if (size < 1 || size > kLargest)
      reject("a recurrence's heads and depths must be 1 to {}, not {}", kLargest, size);
  }
  if (heads % groups != 0) reject("{} heads cannot share {} key heads", heads, groups);
}

GatedRecurrence GatedRecurrence::read(const Attributes& attributes) {
  return {attributes.flag("delta"),        attributes.integer("heads"),       attributes.integer("groups"),
          attributes.integer("key_depth"), attributes.integer("value_depth"), attributes.flag("tiled")};
}

Attributes GatedRecurrence::write() const {
  return {{"delta", int{is_delta}},     {"heads", heads},        {"groups", groups}, {"key_depth", key_depth},
          {"value_depth", value_depth}, {"tiled", int{is_tiled}}};
}

namespace operators {

Dim expect_slots(const Inference& node, Dim width, Dim state_size) {
  using Op = SlotOperator;
  const Dim tokens = node.shape(Op::kX, 2)[0];
  const Dim sequences = node.shape(Op::kSlots, 2)[0];
  expect_input(node, Op::kX, DType::kFloat32, {tokens, width}, "the input");
  expect_input(node, Op::kState, DType::kFloat32, {node.shape(Op::kState, 2)[0], state_size}, "the state");
  expect_input(node, Op::kSequences, DType::kInt32, {tokens}, "the sequences");
  expect_input(node, Op::kStarts, DType::kInt32, {sequences + 1}, "the starts");
  expect_input(node, Op::kSlots, DType::kInt32, {sequences, 2}, "the slots");
  return tokens;
}

namespace {

void infer_short_convolution(Inference& node) {
  const Dims& weight = node.shape(ShortConvolution::kWeight, 2);
  if (!weight[0].is_known() || weight[0].value() < 2) reject("a short convolution needs at least two taps");
  expect_input(node, ShortConvolution::kWeight, DType::kFloat32, weight, "the weight");
  expect_input(node, ShortConvolution::kBias, DType::kFloat32, {weight[1]}, "the bias");
  node.set_shape({expect_slots(node, weight[1], weight[1] * (weight[0].value() - 1)), weight[1]});
}

void infer_gated_recurrence(Inference& node) {
  using Op = GatedRecurrence;
  const Op op = Op::read(node.attributes());
  op.check();
  const Dim tokens = expect_slots(node, op.width(), op.state_size());
  expect_input(node, Op::kGates, DType::kFloat32, {tokens, op.gate_count()}, "the gates");
  for (const size_t index : {Op::kRates, Op::kStepBias, Op::kSkip})
    expect_input(node, index, DType::kFloat32, {op.heads}, "the heads' parameters");
  node.set_shape({tokens, op.heads * op.value_depth});
}

constexpr Schema kSlotSchemas[] = {
    {.name = "doppio.GatedRecurrence",
     .inputs = {GatedRecurrence::kSkip, GatedRecurrence::kSkip + 1},
     .updates = inputs_at(SlotOperator::kState),
     .shapes = infer_gated_recurrence},
    {.name = "doppio.ShortConvolution",
     .inputs = {ShortConvolution::kBias, ShortConvolution::kBias + 1},
     .updates = inputs_at(SlotOperator::kState),
     .shapes = infer_short_convolution},
};

}  // namespace

Family slots() { return kSlotSchemas; }

}  // namespace operators
}  // namespace doppio
