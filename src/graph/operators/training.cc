// Losses and optimisers.
#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

// (log-probabilities [N,C,...], labels [N,...], class weights?)
Term negative_log_likelihood(const Term& scores, const Terms& in, const Attributes& attributes) {
  Term labels = in[1].cast(DType::kInt64);
  const Term is_ignored = labels.op("Equal", {labels.integer(attributes.integer("ignore_index", INT64_MIN))});
  labels = is_ignored.where(labels.integer(0), labels);
  const Term zero = scores.scalar(0);
  const Term weights =
      is_ignored.where(zero, in.has(2) ? in[2].cast_like(scores).gather(labels, 0) : scores.scalar(1));
  const Term picked = scores.op("GatherElements", {labels.unsqueeze({1})}, {{"axis", 1}})
                          .op("Squeeze", {labels.integers({1})});
  const Term losses = is_ignored.where(zero, picked.op("Neg") * weights);

  const int reduction = attributes.choice("reduction", {"mean", "sum", "none"});
  const auto total = [](const Term& terms) { return terms.op("ReduceSum", {}, {{"keepdims", 0}}); };
  return (reduction == 2   ? losses
          : reduction == 1 ? total(losses)
                           : total(losses) / total(weights))
      .cast_like(in[0]);
}

Values expand_likelihood_loss(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  return {negative_log_likelihood(in[0].widened(), in, node.attributes)};
}

Values expand_cross_entropy_loss(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term scores = in[0].widened().op("LogSoftmax", {}, {{"axis", 1}});
  return outputs_for(node, {negative_log_likelihood(scores, in, node.attributes), scores.cast_like(in[0])});
}

// One tensor's part in an optimiser's step. Its gradient includes the weight decay.
struct Step {
  const Attributes& attributes;
  Term rate;
  Term count;
  Term weight;
  Term gradient;
  Term first_state;
  Term second_state;
};

// The inputs are the rate, the step count, then all the weights, all the gradients, and all of each state.
template <size_t kStates, Values (*kUpdate)(const Step&)>
Values expand_optimizer(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const size_t tensors = (node.inputs.size() - 2) / (2 + kStates);
  if (node.inputs.size() != 2 + tensors * (2 + kStates) || node.outputs.size() != tensors * (1 + kStates)) {
    reject("each tensor needs {} inputs and {} outputs", 2 + kStates, 1 + kStates);
  }
  Values outputs(node.outputs.size());
  for (size_t index = 0; index < tensors; ++index) {
    const auto input = [&](size_t kind) { return in[2 + kind * tensors + index]; };
    const Term weight = input(0);
    const Term gradient = input(1) + weight * node.attributes.real("norm_coefficient", 0);
    const Values results = kUpdate({node.attributes, in[0].cast_like(weight), in[1].cast_like(weight), weight,
                                    gradient, input(2), input(3)});
    for (size_t kind = 0; kind < results.size(); ++kind) outputs[kind * tensors + index] = results[kind];
  }
  return outputs;
}

Values adagrad(const Step& step) {
  const Term rate = step.rate / (step.count * step.attributes.real("decay_factor", 0) + 1);
  const Term squares = step.first_state + step.gradient * step.gradient;
  return {step.weight - rate * step.gradient / (squares.op("Sqrt") + step.attributes.real("epsilon", 1e-6F)),
          squares};
}

Values adam(const Step& step) {
  const double alpha = step.attributes.real("alpha", 0.9F);
  const double beta = step.attributes.real("beta", 0.999F);
  const Term mean = step.first_state * alpha + step.gradient * (1 - alpha);
  const Term squares = step.second_state * beta + step.gradient * step.gradient * (1 - beta);
  const auto unbiased = [&](double decay) {
    return mean.scalar(1) - mean.scalar(decay).op("Pow", {step.count});
  };
  const Term rate = step.count.op("Greater", {mean.scalar(0)})
                        .where(step.rate * unbiased(beta).op("Sqrt") / unbiased(alpha), step.rate);
  const Term weight =
      step.weight - rate * mean / (squares.op("Sqrt") + step.attributes.real("epsilon", 1e-6F));
  return {weight * (1 - step.attributes.real("norm_coefficient_post", 0)), mean, squares};
}

Values momentum(const Step& step) {
  const double alpha = step.attributes.real("alpha");
  const Term one = step.count.scalar(1);
  const Term beta = step.count.op("Less", {one}).where(one, one.scalar(step.attributes.real("beta")));
  const Term velocity = step.first_state * alpha + beta * step.gradient;
  const bool looks_ahead = step.attributes.choice("mode", {"standard", "nesterov"}) == 1;
  return {step.weight - step.rate * (looks_ahead ? step.gradient + velocity * alpha : velocity), velocity};
}

constexpr Schema optimizer(std::string_view name, Values (*expand)(Builder&, const Node&)) {
  return {.name = name, .inputs = {5, kVariadic}, .outputs = {2, kVariadic}, .expand = expand};
}

constexpr Schema kTrainingSchemas[] = {
    {.name = "NegativeLogLikelihoodLoss", .inputs = {2, 3}, .expand = expand_likelihood_loss},
    {.name = "SoftmaxCrossEntropyLoss",
     .inputs = {2, 3},
     .outputs = {1, 2},
     .expand = expand_cross_entropy_loss},
    optimizer("ai.onnx.preview.training.Adagrad", expand_optimizer<1, adagrad>),
    optimizer("ai.onnx.preview.training.Adam", expand_optimizer<2, adam>),
    optimizer("ai.onnx.preview.training.Momentum", expand_optimizer<1, momentum>),
};

}  // namespace

Family training() { return kTrainingSchemas; }

}  // namespace doppio::operators
