#include "train/step_graph.h"

#include <unordered_map>

#include "graph/operators/backward.h"
#include "graph/operators/term.h"
#include "graph/passes/passes.h"
#include "runtime/evaluate.h"

namespace doppio::train {
namespace {

using operators::Term;
using operators::Terms;

// A model with its weights as state tensors. Its one output is an Identity of the model's first.
class Copy {
 public:
  Copy(const Graph& model, const Recipe& recipe, bool learns, Graph& graph) : graph_(graph), learns_(learns) {
    std::map<std::string, Value*> inputs;
    for (const Port& port : recipe.batch) inputs.emplace(port.name, graph.add_input(port.name, port.facts));
    key_ = graph.add_input("dropout key", {.dtype = DType::kUint32, .shape = Dims()});
    for (const Value* input : model.inputs()) {
      if (!input->constant) values_[input] = inputs.at(input->name);
    }
    for (const Weight& weight : recipe.weights.list) {
      Value* state = graph.add_state(state_name(0, weight.name), DType::kFloat32, weight.initial.shape());
      for (const Weight::Use& use : weight.uses) states_[{use.node, use.input}] = state;
    }

    size_t position = 0;
    for (const Node& node : model.nodes()) add(node, position++);
    graph.add_output(insert("Identity", {value_for(model.outputs()[0])}, {}, 1).outputs[0]);
  }

 private:
  Value* value_for(const Value* value) {
    if (value == nullptr) return nullptr;
    Value*& copy = values_[value];
    if (copy == nullptr) copy = graph_.add_constant(value->constant, value->name);
    return copy;
  }

  Node& insert(std::string_view op, Values inputs, Attributes attributes, size_t output_count) {
    return graph_.insert(graph_.nodes().end(), *find_schema(op), std::move(inputs), std::move(attributes),
                         output_count);
  }

  void add(const Node& node, size_t position) {
    Values inputs;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const auto state = states_.find({position, index});
      inputs.push_back(state != states_.end() ? state->second : value_for(node.inputs[index]));
    }
    if (node.is("Identity") && inputs[0]->is_state) {
      values_[node.outputs[0]] = inputs[0];
      return;
    }

    const bool drops = node.is("Dropout") && (node.outputs.size() == 1 || node.outputs[1]->reader_count == 0);
    Node& copy = drops ? add_dropout(inputs, position)
                       : graph_.insert(graph_.nodes().end(), *node.schema, inputs, node.attributes,
                                       node.outputs.size());
    copy.name = node.name;
    for (size_t index = 0; index < copy.outputs.size(); ++index) {
      copy.outputs[index]->name = node.outputs[index]->name;
      values_[node.outputs[index]] = copy.outputs[index];
    }
  }

  // It drops while the model learns, whatever its training_mode says.
  Node& add_dropout(const Values& inputs, size_t position) {
    constexpr double kDefaultRatio = 0.5;
    const std::optional<double> ratio =
        inputs.size() > 1 && inputs[1] != nullptr ? inputs[1]->scalar() : kDefaultRatio;
    if (!ratio) fail(Fault::kUnsupported, "a Dropout's ratio must be constant");
    if (!learns_ || *ratio == 0) return insert("Identity", {inputs[0]}, {}, 1);
    return insert("doppio.Dropout", {inputs[0], key_},
                  {{"ratio", static_cast<float>(*ratio)}, {"stream", static_cast<int64_t>(position)}}, 1);
  }

  Graph& graph_;
  bool learns_;
  Value* key_;
  std::unordered_map<const Value*, Value*> values_;
  std::map<std::pair<size_t, size_t>, Value*> states_;
};

Values respell_batch_norm(Builder& builder, const Node& node, bool learns) {
  if (!node.is("BatchNormalization") || (!node.input(3)->is_state && !node.attributes.flag("training_mode")))
    return {};
  const Terms in(builder, node);
  if (!in[3]->is_state)
    return {in[0].op(node.op(), {in[1], in[2], in[3], in[4]},
                     {{"epsilon", node.attributes.real("epsilon", 1e-5F)}})};

  const Attributes attributes = {{"axis", 1}, {"epsilon", node.attributes.real("epsilon", 1e-5F)}};
  const Term moments =
      learns ? in[0].op("doppio.Moments", {}, attributes) : in[3].concat(in[4], 0).reshape({2, -1});
  const Term result = in[0].op("doppio.BatchNorm", {moments, in[1], in[2]}, attributes);
  if (!learns) return {result};

  // The running variance is the unbiased one, as in PyTorch.
  const int64_t count = element_count(in[0].shape()) / in[0].size(1);
  const double factors[] = {
      1, static_cast<double>(count) / static_cast<double>(std::max<int64_t>(count - 1, 1))};
  for (int row = 0; row < 2; ++row) {
    const Term running = in[3 + row];
    const Term fresh = moments.slice(0, row, row + 1).reshape({-1}) * factors[row];
    running.op("doppio.Accumulate", {(fresh - running) * (1.0 - node.attributes.real("momentum", 0.9F))});
  }
  return {result};
}

}  // namespace

std::string state_name(size_t bank, const std::string& weight) { return text("{}.{}", kBanks[bank], weight); }

StepGraph build_step(const Graph& model, const Recipe& recipe, bool learns, const Environment& environment) {
  StepGraph step = {std::make_shared<Graph>()};
  Graph& graph = *step.graph;
  const Copy copy(model, recipe, learns, graph);

  const Folding folding = load_time_folding(environment);
  const Folding light = without_weights(folding);
  infer_graph(graph, light);
  const Rule batch_norms = [&](Builder& builder, const Node& node) {
    return respell_batch_norm(builder, node, learns);
  };
  rewrite(graph, light, {&batch_norms, 1});

  Builder builder(graph, graph.nodes().end(), light, "loss");
  Value* placeholder = graph.outputs()[0];
  Value* output = placeholder->producer != nullptr ? placeholder->producer->input(0) : placeholder;
  const LossTerms loss =
      append_loss(builder, output, graph.inputs()[recipe.batch.size() - 1], recipe.settings.loss);
  graph.add_output(loss.mean);
  graph.replace(placeholder, loss.sums);
  graph.sweep();
  step.objective = loss.objective;

  // The backward pass follows the forward one's layout, fused operators and types.
  arrange(graph, folding);
  if (recipe.uses_bfloat16) lower_precision(graph, folding, DType::kBfloat16);

  if (learns) {
    Gradients trained;
    for (const Weight& weight : recipe.weights.list) {
      if (!weight.is_statistic) trained[state_name(0, weight.name)] = state_name(1, weight.name);
    }
    step.gradients =
        differentiate(graph, light, 1, 1 / static_cast<double>(recipe.settings.passes()), trained);
    simplify(graph, light);
  }
  fuse_epilogues(graph, light);
  environment.preferred().optimize(graph, light);
  return step;
}

size_t count_banks(const Settings& settings) {
  return settings.optimizer == Optimizer::kAdamW ? 4 : settings.momentum > 0 ? 3 : 2;
}

std::shared_ptr<Graph> build_update(const Settings& settings, int64_t size, const Environment& environment) {
  auto graph = std::make_shared<Graph>();
  const Folding folding = load_time_folding(environment);
  Builder builder(*graph, graph->nodes().end(), folding, "optimiser");
  const Term given(builder, graph->add_input("factors", {.dtype = DType::kFloat32,
                                                         .shape = Dims{update::kFactorCount - 1}}));
  Values inputs = {nullptr};
  for (size_t bank = 0; bank < count_banks(settings); ++bank)
    inputs.push_back(graph->add_state(kBanks[bank], DType::kFloat32, {size}));

  Term scale = given.scalar(1);
  if (settings.clip > 0) {
    constexpr double kLeastNorm = 1e-6;
    const Term rows = given.with(inputs[update::kGradients]).reshape({-1, kBankRow});
    const Term norm = (rows * rows).reduce("ReduceSum", {1}).reduce("ReduceSum", {0}).op("Sqrt");
    scale = (norm.scalar(settings.clip) / (norm + kLeastNorm)).op("Min", {scale});
  }
  inputs[update::kFactors] = given.concat(scale.reshape({1}), 0);
  builder.op(settings.optimizer == Optimizer::kAdamW ? "doppio.AdamW" : "doppio.Sgd", inputs,
             {{"momentum", static_cast<float>(settings.momentum)},
              {"beta2", static_cast<float>(settings.beta2)},
              {"epsilon", static_cast<float>(settings.epsilon)},
              {"decay", static_cast<float>(settings.decay)}});
  graph->add_output(inputs[update::kFactors]);
  graph->sweep();
  return graph;
}

}  // namespace doppio::train
