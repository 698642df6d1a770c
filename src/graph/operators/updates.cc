// Operators that change float32 state tensors. Their one output means nothing.
//
// doppio.Accumulate(state, value): state += value
// doppio.AccumulateRows(state [V,D], rows [T,D], indices int64[T]): state[indices[t]] += rows[t]
// doppio.AdamW(factors, weights, gradients, first moments, second moments)
// doppio.Sgd(factors, weights, gradients, velocities?)
//   One step as PyTorch takes it, with "momentum" (Adam's beta1), "beta2", "epsilon" and "decay". It leaves
//   the gradients zero. The factors are the learning rate, 1 / (1 - beta1^step), 1 / (1 - beta2^step), and a
//   scale for the gradients.
#include "graph/operators/backward.h"
#include "graph/operators/families.h"
#include "graph/operators/rules.h"

namespace doppio::operators {
namespace {

void expect_floats(const Inference& node, size_t index) {
  if (node.dtype(index) != DType::kFloat32) reject("input {} must be float32", index);
}

void infer_accumulate(Inference& node) {
  expect_floats(node, 0);
  expect_shape(node, 1, node.shape(0));
  node.set_shape({});
}

void infer_accumulate_rows(Inference& node) {
  expect_floats(node, 0);
  expect_shape(node, 1, {node.shape(2, 1)[0], node.shape(0, 2)[1]});
  if (node.dtype(2) != DType::kInt64) reject("the indices must be int64");
  node.set_shape({});
}

void infer_optimizer(Inference& node) {
  for (size_t index = 0; index < node.input_count(); ++index) {
    expect_floats(node, index);
    expect_shape(node, index,
                 index == update::kFactors ? Dims{update::kFactorCount} : node.shape(update::kWeights, 1));
  }
  node.set_shape({});
}

constexpr unsigned kOptimizerStates =
    inputs_at(update::kWeights, update::kGradients, update::kFirstMoments, update::kSecondMoments);

constexpr Schema kUpdatesSchemas[] = {
    {.name = "doppio.Accumulate", .inputs = {2}, .updates = inputs_at(0), .shapes = infer_accumulate},
    {.name = "doppio.AccumulateRows",
     .inputs = {3},
     .updates = inputs_at(0),
     .shapes = infer_accumulate_rows},
    {.name = "doppio.AdamW", .inputs = {5}, .updates = kOptimizerStates, .shapes = infer_optimizer},
    {.name = "doppio.Sgd", .inputs = {3, 4}, .updates = kOptimizerStates, .shapes = infer_optimizer},
};

}  // namespace

Family updates() { return kUpdatesSchemas; }

}  // namespace doppio::operators
