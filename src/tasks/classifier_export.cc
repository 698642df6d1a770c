#include "tasks/classifier_export.h"

#include "formats/text_input_names.h"
#include "graph/operators/language.h"
#include "graph/passes/passes.h"
#include "models/model_graph.h"
#include "train/export.h"

namespace doppio::tasks {
namespace {

using operators::Term;

bool scores_texts(const ModelFile& model) {
  const Port& first = model.outputs.at(0);
  return first.facts.rank() == 2 && first.name.find("embed") == std::string::npos &&
         first.name != "pooler_output" && first.name != "start_logits";
}

// Its own expansion waits for every size, and here a text's length stays open.
Values spell_rotation(Builder& builder, const Node& node) {
  if (!node.is("doppio.Rotate")) return {};
  const operators::Terms in(builder, node);
  const Rotate rotate = Rotate::read(node.attributes);
  const int64_t width = in[0]->dim(-1).value();
  const int64_t half = in[1]->dim(-1).value();
  if (rotate.is_interleaved || 2 * half != rotate.depth) return {};
  const Term heads = in[0].reshape_keeping({0, 0, width / rotate.depth, rotate.depth});
  const Term first = heads.slice(3, 0, half);
  const Term second = heads.slice(3, half, rotate.depth);
  const Term cosines = in[1].unsqueeze({1});
  const Term sines = in[2].unsqueeze({1});
  return {(first * cosines - second * sines)
              .concat(second * cosines + first * sines, 3)
              .reshape_keeping({0, 0, width})};
}

// A layer may take a tensor whole, under its name, or take some of its rows.
std::string name_in(const models::Checkpoint& checkpoint, const Value& constant) {
  if (checkpoint.tensors.contains(constant.name)) return constant.name;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    const std::byte* start = tensor.bytes.bytes();
    if (constant.constant.bytes() >= start && constant.constant.bytes() < start + tensor.bytes.byte_count())
      return text("{}.{}", name, (constant.constant.bytes() - start) / tensor.bytes.shape()[1]);
  }
  return "";
}

train::Weights list_stored_weights(const Graph& graph, const models::Checkpoint& checkpoint) {
  train::Weights weights;
  size_t position = 0;
  for (const Node& node : graph.nodes()) {
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const Value* input = node.input(index);
      const std::string name = input != nullptr && input->constant ? name_in(checkpoint, *input) : "";
      if (name.empty()) continue;
      auto weight = std::ranges::find(weights.list, name, &train::Weight::name);
      if (weight == weights.list.end()) weight = weights.list.insert(weight, {name, input->constant});
      weight->uses.push_back({position, index});
    }
    ++position;
  }
  return weights;
}

ModelFile build_in_floats(models::Checkpoint& checkpoint) {
  for (auto& [name, tensor] : checkpoint.tensors) {
    const Shape bytes = {tensor.bytes.shape()[0], row_bytes(Encoding::kF32, tensor.shape.back())};
    tensor = {Encoding::kF32, tensor.shape, tensor.to_float32().reinterpreted(DType::kUint8, bytes)};
  }
  ModelFile model = models::ModelGraph::build(checkpoint, models::Part::kWhole);
  if (!scores_texts(model)) model = models::ModelGraph::build(checkpoint, models::Part::kHiddenStates);
  const Rule rotations = spell_rotation;
  rewrite(*model.graph, {}, {&rotations, 1});
  return model;
}

void add_head(ModelFile& model, train::Weights& weights) {
  const auto states = std::ranges::find_if(model.outputs, [](const Port& port) {
    return port.facts.rank() == 3 && port.facts.dim(2).is_known() && port.name != "logits";
  });
  if (states == model.outputs.end())
    fail(Fault::kUnsupported, "it gives neither a text's scores nor its tokens' hidden states");
  const int64_t width = states->facts.dim(2).value();
  TextInputNames names;
  for (const Port& port : model.inputs)
    names.consider(port.name, port.facts.rank(), is_integer(port.facts.dtype));

  // The nodes are only written, so nothing is inferred, and the weights keep their positions.
  Graph& graph = *model.graph;
  const auto add = [&](std::string_view op, Values inputs, Attributes attributes = {}) {
    return graph.insert(graph.nodes().end(), *find_schema(op), std::move(inputs), std::move(attributes), 1)
        .outputs[0];
  };
  Value* const axis = graph.add_constant(Tensor::from<int64_t>({1}));
  Value* const mask = add("Cast", {*std::ranges::find(graph.inputs(), names.mask, &Value::name)},
                          {{"to", static_cast<int64_t>(DType::kFloat32)}});
  Value* const shares = add("Unsqueeze", {add("Div", {mask, add("ReduceSum", {mask, axis})}), axis});
  Value* const mean =
      add("Squeeze", {add("MatMul", {shares, graph.outputs()[states - model.outputs.begin()]}), axis});

  const size_t position = graph.nodes().size();
  const Tensor matrix = Tensor::zeros(DType::kFloat32, {1, width});
  const Tensor bias = Tensor::zeros(DType::kFloat32, {1});
  weights.list.push_back({"classifier.weight", matrix, {{position, 1}}});
  weights.list.push_back({"classifier.bias", bias, {{position, 2}}});
  Value* const logits =
      add("Gemm", {mean, graph.add_constant(matrix), graph.add_constant(bias)}, {{"transB", 1}});
  const Port port = {"logits",
                     {.dtype = DType::kFloat32, .shape = Dims{states->facts.dim(0), 1}},
                     {states->dim_names[0], ""}};
  graph.add_output(logits);
  model.outputs = {port};
}

}  // namespace

ExportedClassifier export_classifier(const ModelSource& files, const ImportOptions& options) {
  ModelFile model;
  train::Weights weights;
  if (files.checkpoint() != nullptr) {
    models::Checkpoint checkpoint = *files.checkpoint();
    model = build_in_floats(checkpoint);
    weights = list_stored_weights(*model.graph, checkpoint);
  } else {
    model = import_onnx(files.model().path, options);
    if (scores_texts(model)) return {std::nullopt, true};
    infer_graph(*model.graph, {});  // It spells the operators of older opsets in today's.
    weights = train::choose_weights(*model.graph, onnx_format::Document(files.model().path, true), {});
  }
  const bool has_own_head = scores_texts(model);
  if (!has_own_head) add_head(model, weights);
  return {train::export_onnx(model, weights), has_own_head};
}

}  // namespace doppio::tasks
