#include "train/export.h"

#include <set>

#include "formats/onnx/writer.h"
#include "graph/passes/passes.h"

namespace doppio::train {
namespace {

// Activation::apply() gives an operator two numbers, whether or not ONNX lets it have them.
Attributes attributes_of(const Node& node) {
  if (is_one_of(node, {"Sigmoid", "Tanh"})) return {};
  return node.is("Swish") ? Attributes{{"alpha", node.attributes.real("alpha", 1)}} : node.attributes;
}

class Exporter {
 public:
  Exporter(const ModelFile& model, const Weights& weights) : draft_{model.inputs, model.outputs} {
    const Graph& graph = *model.graph;
    for (const Value* input : graph.inputs()) {
      if (!input->constant) names_[input] = unique(input->name);
    }
    for (size_t index = 0; index < model.outputs.size(); ++index)
      names_[graph.outputs()[graph.outputs().size() - model.outputs.size() + index]] =
          unique(model.outputs[index].name);
    for (const Weight& weight : weights.list) {
      draft_.initializers.push_back({unique(weight.name), weight.initial, !weight.is_statistic});
      for (const Weight::Use& use : weight.uses)
        parameters_[{use.node, use.input}] = draft_.initializers.back().name;
    }
    size_t position = 0;
    for (const Node& node : graph.nodes()) add(node, position++);
  }

  const onnx_format::ModelDraft& draft() const { return draft_; }

 private:
  std::string unique(const std::string& wanted) {
    std::string name = wanted;
    while (name.empty() || !taken_.insert(name).second) name = text("{}_{}", wanted, ++serial_);
    return name;
  }

  std::string name_of(const Value* value) {
    if (value == nullptr) return "";
    const auto [entry, is_new] = names_.try_emplace(value);
    if (is_new) entry->second = unique(value->name);
    if (is_new && value->constant) draft_.initializers.push_back({entry->second, value->constant});
    return entry->second;
  }

  void add(const Node& node, size_t position) {
    if (node.op().starts_with("doppio.") || is_one_of(node, {"If", "Loop", "Scan", "SequenceMap"}))
      fail(Fault::kUnsupported, "{} cannot be written as ONNX", describe(node));
    onnx_format::NodeEntry entry = {std::string(node.op()), {}, {}, attributes_of(node)};
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const auto parameter = parameters_.find({position, index});
      // Training would take an Identity of a parameter for another weight.
      if (parameter != parameters_.end() && node.is("Identity")) {
        names_[node.outputs[0]] = parameter->second;
        return;
      }
      entry.inputs.push_back(parameter != parameters_.end() ? parameter->second
                                                            : name_of(node.inputs[index]));
    }
    for (const Value* output : node.outputs) entry.outputs.push_back(name_of(output));
    draft_.nodes.push_back(std::move(entry));
  }

  onnx_format::ModelDraft draft_;
  std::map<const Value*, std::string> names_;
  std::map<std::pair<size_t, size_t>, std::string> parameters_;  // By a node's position and its input.
  std::set<std::string> taken_;
  size_t serial_ = 0;
};

}  // namespace

std::string export_onnx(const ModelFile& model, const Weights& weights) {
  return onnx_format::serialize_draft(Exporter(model, weights).draft());
}

}  // namespace doppio::train
