// ONNX does not tell weights from other constants, so the operator that reads one decides.
#include "train/weights.h"

#include <fnmatch.h>

#include <cmath>
#include <set>
#include <unordered_map>
#include <utility>

#include "core/error.h"
#include "core/random.h"
#include "graph/passes/passes.h"
#include "graph/schema.h"

namespace doppio::train {
namespace {

using onnx_format::Document;

// Where a constant first enters the graph, on its way to some node's input.
struct Origin {
  const Node* reader;
  size_t input;

  const Value& constant() const { return *reader->input(input); }
  const std::string& name() const { return (reader->is("Identity") ? *reader->outputs[0] : constant()).name; }
};

std::optional<Origin> find_origin(const Node& node, size_t input) {
  Origin origin = {&node, input};
  while (const Value* value = origin.reader->input(origin.input)) {
    if (value->constant) return value->dtype == DType::kFloat32 ? std::optional(origin) : std::nullopt;
    if (value->producer == nullptr ||
        !is_one_of(*value->producer, {"Cast", "Expand", "Identity", "Reshape", "Slice", "Squeeze", "Tile",
                                      "Transpose", "Unsqueeze"}))
      break;
    origin = {value->producer, 0};
  }
  return std::nullopt;
}

bool is_vector(const Tensor& tensor) { return std::ranges::count(tensor.shape(), 1) >= tensor.rank() - 1; }

bool looks_like_mask(const Tensor& tensor) {
  constexpr float kLeastMask = 1e4F;
  return std::ranges::any_of(tensor.to_floats(), [](float value) { return !(std::abs(value) < kLeastMask); });
}

bool is_weight(const Node& node, size_t input, const Origin& origin, const Document& document) {
  if (document.lists_parameters()) return document.is_parameter(origin.name());
  const Tensor& tensor = origin.constant().constant;
  if (tensor.rank() == 0 || tensor.size() == 0 || !document.has_constant(origin.name())) return false;
  if (is_one_of(node, {"Gemm", "Einsum"}) || node.op().starts_with("com.microsoft.")) return true;
  if (is_one_of(node, {"Conv", "ConvTranspose", "PRelu", "GRU", "LSTM", "RNN"}))
    return input >= 1 && input <= 3;
  if (node.op().ends_with("Normalization")) return input == 1 || input == 2;
  // A vector on the left is a rotary embedding's frequencies.
  if (node.is("MatMul")) return input == 1 || !is_vector(tensor);

  // Exporters keep masks and tables that they have computed in Constant nodes.
  if (!document.is_initializer(origin.name())) return false;
  if (node.is("Gather")) return input == 0 && tensor.rank() == 2;
  if (node.is("Mul")) return tensor.size() > 1 && is_vector(tensor);
  if (node.is("Concat")) return tensor.size() > 1 && tensor.rank() > 1;
  if (!node.is("Add")) return false;
  const Node* other = node.input(1 - input)->producer;
  return (tensor.size() > 1 || (other != nullptr && other->is("MatMul"))) && !looks_like_mask(tensor);
}

// A fresh network's biases are all zeros, and exporters store equal tensors once.
bool may_be_shared_by_chance(const Tensor& tensor) {
  if (!is_vector(tensor)) return false;
  const std::vector<float> elements = tensor.to_floats();
  return std::ranges::count(elements, elements[0]) == std::ssize(elements);
}

class Chooser {
 public:
  Chooser(const Graph& graph, const Document& document, const Settings& settings)
      : graph_(graph), document_(document), settings_(settings) {
    for (const Node& node : graph.nodes()) {
      const size_t position = positions_.size();
      positions_[&node] = position;
      if (is_one_of(node, {"GRU", "LSTM", "RNN"})) find_joined_biases(node.input(3));
      for (size_t input = 0; input < node.inputs.size() && !node.is("Identity"); ++input)
        readers_[node.input(input)].push_back({position, input});
    }
  }

  Weights choose() {
    if (settings_.classes > 0 || settings_.trains_head_only) find_head();
    for (const Node& node : graph_.nodes()) visit(node);
    for (const std::string& pattern : settings_.frozen) {
      if (!matched_.contains(pattern))
        reject("no weight's name matches \"{}\"; the first is \"{}\"", pattern, first_name_);
    }
    if (weights_.list.empty())
      reject("{}",
             first_name_.empty() ? "it has no float32 weights to train" : "all of its weights are frozen");
    return std::move(weights_);
  }

 private:
  // Unless it folds constants, PyTorch's exporter joins a recurrent layer's biases in the graph.
  void find_joined_biases(Value* biases) {
    Values pending = {biases};
    for (size_t next = 0; next < pending.size(); ++next) {
      const Node* maker = pending[next] != nullptr ? pending[next]->producer : nullptr;
      if (maker != nullptr && is_one_of(*maker, {"Concat", "Unsqueeze"}) && bias_makers_.insert(maker).second)
        pending.insert(pending.end(), maker->inputs.begin(), maker->inputs.end());
    }
  }

  void visit(const Node& node) {
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const std::optional<Origin> origin = find_origin(node, input);
      if (!origin) continue;
      const bool is_bias = bias_makers_.contains(&node) && document_.is_initializer(origin->name());
      if (!is_bias && !is_weight(node, input, *origin, document_)) continue;
      const auto head = head_.find({&node, input});
      if (is_frozen(origin->name()) || (settings_.trains_head_only && head == head_.end())) {
        if (head != head_.end() && settings_.classes > 0)
          reject("the new head's \"{}\" is frozen", origin->name());
        continue;
      }
      Weight& weight = add(*origin);
      if (head != head_.end() && settings_.classes > 0) renew(weight, head->second);

      // A batch norm whose scale is trained uses each batch's own moments, and keeps their running mean.
      for (size_t statistic = 3; node.is("BatchNormalization") && input == 1 && statistic < 5; ++statistic) {
        const std::optional<Origin> source = find_origin(node, statistic);
        if (!source)
          fail(Fault::kUnsupported, "{}: its statistics are not float32 constants", describe(node));
        add(*source).is_statistic = true;
      }
    }
  }

  bool is_frozen(const std::string& name) {
    if (first_name_.empty()) first_name_ = name;
    bool matches = false;
    for (const std::string& pattern : settings_.frozen) {
      if (fnmatch(pattern.c_str(), name.c_str(), 0) != 0) continue;
      matched_.insert(pattern);
      matches = true;
    }
    return matches;
  }

  Weight& add(const Origin& origin) {
    Weight weight = {
        origin.name(), origin.constant().constant, {{positions_.at(origin.reader), origin.input}}};
    const std::vector<Weight::Use> all =
        origin.reader->is("Identity") ? weight.uses : readers_.at(&origin.constant());
    if (all.size() > 1 && !document_.lists_parameters() && may_be_shared_by_chance(weight.initial)) {
      weight.reader = origin.reader->outputs[0]->name;
      weight.name = text("{}.{}", weight.reader, origin.input);
    } else {
      weight.uses = all;
    }
    const auto [entry, is_new] = indices_.try_emplace(weight.name, weights_.list.size());
    if (is_new) weights_.list.push_back(std::move(weight));
    return weights_.list[entry->second];
  }

  // The last product before the first output, and its bias.
  void find_head() {
    const Node* node = graph_.outputs()[0]->producer;
    while (node != nullptr && !is_one_of(*node, {"Conv", "Gemm", "MatMul"})) {
      size_t next = 0;
      if (node->is("Add") && (find_origin(*node, 0) || find_origin(*node, 1))) {
        next = find_origin(*node, 0) ? 1 : 0;
        head_[{node, 1 - next}] = -1;
      } else if (!is_one_of(*node, {"Flatten", "GlobalAveragePool", "Identity", "LogSoftmax", "Relu",
                                    "Sigmoid", "Softmax", "Squeeze"})) {
        fail(Fault::kUnsupported, "its head cannot be found: {} comes after the last product",
             describe(*node));
      }
      node = node->input(next)->producer;
    }
    const std::optional<Origin> matrix = node != nullptr ? find_origin(*node, 1) : std::nullopt;
    if (!matrix)
      fail(Fault::kUnsupported, "its head cannot be found: it does not end in a product with weights");
    const bool is_transposed = node->attributes.flag("transB") != matrix->reader->is("Transpose");
    head_[{node, 1}] = node->is("Conv") || is_transposed ? 0 : 1;
    head_[{node, 2}] = -1;
  }

  // As PyTorch starts a linear layer, but with a bias of zeros. `axis` has the classes, or is -1 for a bias.
  void renew(Weight& weight, int axis) {
    if (weight.uses.size() > 1)
      fail(Fault::kUnsupported, "its head shares \"{}\" with another layer", weight.name);
    Shape shape = weight.initial.shape();
    int64_t& classes = shape[normalize_axis(axis, std::ssize(shape))];
    weights_.old_classes = std::exchange(classes, settings_.classes);
    weights_.new_classes = classes;
    weight.initial = Tensor::zeros(DType::kFloat32, shape);
    if (axis < 0) return;
    const int64_t inputs = weight.initial.size() / classes;
    Random random(settings_.seed, Random::kHead);
    for (float& value : std::span(weight.initial.data<float>(), weight.initial.size()))
      value = random.next_signed() / std::sqrt(static_cast<float>(inputs));
  }

  const Graph& graph_;
  const Document& document_;
  const Settings& settings_;
  std::unordered_map<const Node*, size_t> positions_;
  std::unordered_map<const Value*, std::vector<Weight::Use>> readers_;
  std::map<std::pair<const Node*, size_t>, int> head_;
  std::map<std::string, size_t> indices_;
  std::set<const Node*> bias_makers_;
  std::set<std::string> matched_;
  std::string first_name_;
  Weights weights_;
};

}  // namespace

Weights choose_weights(const Graph& graph, const Document& document, const Settings& settings) {
  if (graph.outputs().empty()) reject("it has no output");
  return Chooser(graph, document, settings).choose();
}

std::string serialize_model(Document& document, const Weights& weights,
                            FunctionRef<Tensor(const Weight&)> value_of) {
  std::set<std::string> names;
  for (const Weight& weight : weights.list) names.insert(weight.name);

  // An Identity of a constant is a weight of its own, whether or not it is trained.
  std::vector<onnx_format::NodeEntry> nodes = document.nodes();
  std::erase_if(nodes, [&](const onnx_format::NodeEntry& node) {
    const Tensor alias = node.op == "Identity" ? document.constant(node.outputs[0]) : Tensor();
    if (alias && alias.dtype() == DType::kFloat32) {
      document.set_constant(node.outputs[0], alias);
      return true;
    }
    return node.op == "Constant" && names.contains(node.outputs[0]);
  });

  for (const Weight& weight : weights.list) {
    if (weight.reader.empty()) {
      document.set_constant(weight.name, value_of(weight));
      continue;
    }
    const auto reader = std::ranges::find_if(
        nodes, [&](const auto& node) { return !node.outputs.empty() && node.outputs[0] == weight.reader; });
    if (reader == nodes.end())
      fail(Fault::kUnsupported, "there is no place in the file for \"{}\"", weight.name);
    reader->inputs.at(weight.uses[0].input) = document.add_constant(weight.name, value_of(weight));
  }
  if (weights.new_classes > 0) document.resize_output(weights.old_classes, weights.new_classes);
  return document.serialize(nodes);
}

}  // namespace doppio::train
