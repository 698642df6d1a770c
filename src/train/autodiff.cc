#include "train/autodiff.h"

#include <unordered_set>

#include "graph/passes/passes.h"
#include "train/gradients.h"

namespace doppio::train {
namespace {

using ValueSet = std::unordered_set<const Value*>;

const GradientRule* find_rule(std::string_view op) {
  for (const GradientRules family :
       {arithmetic_gradients(), layer_gradients(), movement_gradients(), recurrent_gradients()}) {
    const auto match = std::ranges::find(family, op, &GradientRule::op);
    if (match != family.end()) return &*match;
  }
  return nullptr;
}

auto expansion_of(const Node& node) {
  const GradientRule* rule = find_rule(node.op());
  return rule != nullptr ? rule->expand : node.schema->expand;
}

// The values that vary smoothly with a trained weight.
ValueSet find_varying(const Graph& graph, const Gradients& trained) {
  ValueSet varying;
  for (const Node& node : graph.nodes()) {
    bool varies = false;
    for (const Value* input : node.inputs) {
      if (input != nullptr && input->is_state && trained.contains(input->name)) varying.insert(input);
      varies |= varying.contains(input);
    }
    for (const Value* output : node.outputs) {
      const bool is_discrete = is_integer(output->dtype) || output->dtype == DType::kBool;
      if (varies && !is_discrete) varying.insert(output);
    }
  }
  return varying;
}

ValueSet expand_until_differentiable(Graph& graph, const Folding& folding, const Gradients& trained) {
  while (true) {
    ValueSet varying = find_varying(graph, trained);
    std::unordered_set<const Node*> pending;
    for (const Node& node : graph.nodes()) {
      if (varying.contains(node.outputs[0]) && expansion_of(node) != nullptr) pending.insert(&node);
    }
    bool has_changed = false;
    const Rule expand = [&](Builder& builder, const Node& node) {
      const Values results = pending.contains(&node) ? expansion_of(node)(builder, node) : Values();
      has_changed |= !results.empty();
      return results;
    };
    if (pending.empty()) return varying;
    rewrite(graph, folding, {&expand, 1});
    if (!has_changed) return find_varying(graph, trained);
  }
}

class Pass final : public Backward {
 public:
  Pass(Graph& graph, const Folding& folding, const Gradients& trained)
      : graph_(graph),
        folding_(folding),
        trained_(trained),
        varying_(expand_until_differentiable(graph, folding, trained)) {}

  Gradients run(Value* loss, double scale) {
    std::vector<const Node*> forward;
    for (const Node& node : graph_.nodes()) forward.push_back(&node);
    gradients_[loss] = graph_.add_constant(Tensor::scalar(scale, loss->dtype));
    for (auto node = forward.rbegin(); node != forward.rend(); ++node) visit(**node);
    graph_.sweep();

    Gradients reached;
    for (const auto& [weight, sum] : sums_) reached[weight] = sum->name;
    return reached;
  }

  const Node& node() const override { return *node_; }
  Builder& builder() const override { return *builder_; }
  bool wants(size_t input) const override { return varying_.contains(node_->input(input)); }

  Term gradient(size_t output_index) const override {
    const Term value = output(output_index);
    const auto found = gradients_.find(value);
    return found != gradients_.end() ? value.with(found->second) : value.scalar(0).expand(value.shape());
  }

  void give(size_t index, const Term& gradient) override {
    if (!wants(index)) return;
    const Term target = input(index);
    const Term part = sum_to(gradient, target.shape());
    if (target->is_state) {
      builder_->op("doppio.Accumulate", {sum_of(target), narrowest(part)});
      return;
    }
    Value*& total = gradients_[target];
    total = total == nullptr ? part.cast_like(target) : part.cast_like(target) + total;
  }

  bool give_rows(size_t index, const Term& rows, const Term& indices) override {
    if (!input(index)->is_state) return false;
    builder_->op("doppio.AccumulateRows", {sum_of(input(index)), rows, indices.cast(DType::kInt64)});
    return true;
  }

 private:
  void visit(const Node& node) {
    const auto has_gradient = [&](const Value* output) {
      return gradients_.contains(output) && varying_.contains(output);
    };
    if (!std::ranges::any_of(node.outputs, has_gradient)) return;
    Builder builder(graph_, graph_.nodes().end(), folding_, "gradient of " + node.name);
    builder_ = &builder;
    node_ = &node;
    try {
      const GradientRule* rule = find_rule(node.op());
      if (rule == nullptr) fail(Fault::kUnsupported, "it has no gradient; freeze the weights before it");
      rule->apply(*this);
    } catch (const Error& error) {
      error.rethrow_in(describe(node));
    }
    builder_ = nullptr;
  }

  // The sum widens what it is given.
  static Value* narrowest(Value* value) {
    const Node* cast = value->producer;
    const bool widens = cast != nullptr && cast->is("Cast") && cast->input(0)->dtype == DType::kBfloat16;
    return widens ? cast->input(0) : value;
  }

  Value* sum_of(const Term& weight) {
    Value*& sum = sums_[weight->name];
    if (sum == nullptr) sum = graph_.add_state(trained_.at(weight->name), weight->dtype, weight.shape());
    return sum;
  }

  Graph& graph_;
  const Folding& folding_;
  const Gradients& trained_;
  ValueSet varying_;
  std::unordered_map<const Value*, Value*> gradients_;
  std::unordered_map<std::string, Value*> sums_;
  Builder* builder_ = nullptr;
  const Node* node_ = nullptr;
};

}  // namespace

Integers Backward::constant(size_t index) const {
  const Tensor& tensor = input(index)->constant;
  if (!tensor) fail(Fault::kUnsupported, "input {} depends on the data, so it has no gradient", index);
  return tensor.to_integers();
}

Term sum_to(const Term& gradient, const Shape& shape) {
  const Shape full = gradient.shape();
  if (full == shape) return gradient;
  const int64_t added = std::ssize(full) - std::ssize(shape);
  Integers axes;
  for (int64_t axis = 0; axis < std::ssize(full); ++axis) {
    if (full[axis] != 1 && (axis < added || shape[axis - added] == 1)) axes.push_back(axis);
  }
  return (axes.empty() ? gradient : gradient.widened().reduce("ReduceSum", axes)).reshape(shape);
}

Gradients differentiate(Graph& graph, const Folding& folding, size_t loss, double scale,
                        const Gradients& trained) {
  Pass pass(graph, folding, trained);
  return pass.run(graph.outputs()[loss], scale);
}

}  // namespace doppio::train
