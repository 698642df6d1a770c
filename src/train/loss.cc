#include "train/loss.h"

#include "graph/operators/term.h"
#include "graph/permutation.h"

namespace doppio::train {
namespace {

using operators::Term;

// One of each for every term of the mean.
struct Elements {
  Term losses;
  Term hits;
  Term counts;
};

bool ends_in(const Term& output, std::string_view op) {
  return output->producer != nullptr && output->producer->is(op);
}

Term before(const Term& output, std::string_view op) {
  return ends_in(output, op) ? output.with(output->producer->input(0)) : output;
}

Loss guess_loss(const Term& output, const Term& targets) {
  const bool has_one_each = element_count(output.shape()) == element_count(targets.shape());
  if (ends_in(output, "Softmax") || ends_in(output, "LogSoftmax")) return Loss::kCrossEntropy;
  if (ends_in(output, "Sigmoid")) return Loss::kBinaryCrossEntropy;
  if (targets->dtype == DType::kFloat32) return Loss::kSquaredError;
  return has_one_each ? Loss::kBinaryCrossEntropy : Loss::kCrossEntropy;
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

[[noreturn]] void reject_targets(const Term& output, const Term& targets) {
  reject("a batch of targets is {}, which does not suit the model's output, {}", describe(targets.shape()),
         describe(output.shape()));
}

Term shaped_like(const Term& targets, const Term& output) {
  if (without_ones(targets.shape()) != without_ones(output.shape())) reject_targets(output, targets);
  return targets.cast(DType::kFloat32).reshape(output.shape());
}

Term ones_like(const Term& term) { return term.scalar(1).expand(term.shape()); }

// The classes are on the last axis or, as for an image's pixels, on axis 1.
Term with_classes_last(const Term& logits, const Term& labels) {
  for (const Term& candidate : {logits, logits.transpose(to_channels_last(std::max(logits->rank(), 2)))}) {
    Shape rest = candidate.shape();
    rest.pop_back();
    if (without_ones(rest) == without_ones(labels.shape())) return candidate;
  }
  reject_targets(logits, labels);
}

Elements cross_entropy(Builder& builder, const Term& logits, const Term& given) {
  const Term labels = given.cast(DType::kInt64).reshape({-1});
  const Values results =
      builder.op("doppio.CrossEntropy", {logits.reshape({-1, logits.size(-1)}), labels}, {}, 2);
  return {logits.with(results[0]), logits.with(results[1]),
          labels.op("GreaterOrEqual", {labels.integer(0)}).cast(DType::kFloat32)};
}

// With a probability for each class.
Elements soft_cross_entropy(const Term& logits, const Term& targets) {
  const auto best = [](const Term& term) { return term.op("ArgMax", {}, {{"axis", -1}}); };
  const Term losses =
      (logits.op("LogSoftmax", {}, {{"axis", -1}}) * targets).reduce("ReduceSum", {-1}) * -1.0;
  return {losses, best(logits).op("Equal", {best(targets)}).cast(DType::kFloat32), ones_like(losses)};
}

Elements binary_cross_entropy(const Term& logits, const Term& targets) {
  const Term disagrees =
      logits.op("Greater", {logits.scalar(0)}).op("Xor", {targets.op("Greater", {targets.scalar(0.5)})});
  return {logits.op("Softplus") - logits * targets, disagrees.op("Not").cast(DType::kFloat32),
          ones_like(logits)};
}

Elements squared_error(const Term& output, const Term& targets) {
  const Term difference = output - targets;
  return {difference * difference, output.scalar(0).expand(output.shape()), ones_like(output)};
}

}  // namespace

LossTerms append_loss(Builder& builder, Value* model_output, Value* given, Loss loss) {
  const Term output(builder, model_output);
  const Term targets(builder, given);
  if (output->dtype != DType::kFloat32 || output->rank() < 1 || output.size(0) != targets.size(0))
    reject("its first output must be float32 with a row for each of {} samples, but is {}", targets.size(0),
           describe(*model_output));
  Objective objective = {loss == Loss::kAutomatic ? guess_loss(output, targets) : loss};

  const Elements elements = [&] {
    if (objective.loss == Loss::kSquaredError) return squared_error(output, shaped_like(targets, output));
    if (objective.loss == Loss::kBinaryCrossEntropy)
      return binary_cross_entropy(before(output, "Sigmoid"), shaped_like(targets, output));
    const Term logits = before(before(output, "Softmax"), "LogSoftmax");
    if (logits->rank() < 2) reject_targets(logits, targets);
    if (logits.shape() == targets.shape() && logits.size(-1) > 1)
      return soft_cross_entropy(logits, shaped_like(targets, logits));
    const Term arranged = with_classes_last(logits, targets);
    objective.classes = arranged.size(-1);
    return cross_entropy(builder, arranged, targets);
  }();

  const auto by_sample = [&](const Term& term) {
    return term.reshape({1, targets.size(0), -1}).op("ReduceSum", {term.integers({2})}, {{"keepdims", 0}});
  };
  const Term losses = by_sample(elements.losses);
  const Term counts = by_sample(elements.counts);
  const Term mean =
      losses.reduce("ReduceSum", {1}) / counts.reduce("ReduceSum", {1}).op("Max", {counts.scalar(1)});
  return {objective, mean.reshape({}),
          losses.op("Concat", {by_sample(elements.hits), counts}, {{"axis", 0}})};
}

}  // namespace doppio::train
