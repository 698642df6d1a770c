#include "models/model_graph.h"

#include "graph/passes/passes.h"

namespace doppio::models {

ModelGraph::ModelGraph(const Checkpoint& checkpoint, Part part, nn::Blocks blocks)
    : checkpoint_(checkpoint),
      family_(family_of(checkpoint)),
      part_(part),
      weights_(checkpoint.tensors, blocks) {}

ModelFile ModelGraph::build(const Checkpoint& checkpoint, Part part) {
  ModelGraph model(checkpoint, part);
  if (model.family_.whole == nullptr)
    reject("it is a {} language model, so it must be loaded as one", model.family_.architecture);
  model.family_.whole(model);
  return model.finish();
}

ModelFile ModelGraph::build_encoder(const Checkpoint& checkpoint, bool fuses) {
  ModelGraph model(checkpoint, Part::kHiddenStates, nn::Blocks::kAll);
  model.family_.sound_encoder(model);
  return model.finish(fuses);
}

ModelFile ModelGraph::build_step(const Checkpoint& checkpoint, const nn::CacheShape& cache, bool fuses) {
  ModelGraph model(checkpoint, Part::kWhole, nn::Blocks::kAll);
  nn::Step step(*model.file_.graph, model.builder_, cache);
  model.family_.text_step(model, step);
  return model.finish(fuses);
}

const Config& ModelGraph::config() {
  if (!checkpoint_.config)
    fail(Fault::kUnsupported, "a {} model is read from its hub folder, and not from GGUF",
         family_.architecture);
  return configs_.emplace_back(*checkpoint_.config, family_.defaults);
}

const Config& ModelGraph::config(const char* member, const char* defaults) {
  return configs_.emplace_back(config().given()[member], defaults);
}

Term ModelGraph::input(const std::string& name, DType dtype, const std::vector<Axis>& axes) {
  Dims dims;
  std::vector<std::string> dim_names;
  for (const Axis& axis : axes) {
    const auto* dim_name = std::get_if<std::string>(&axis);
    dims.push_back(dim_name != nullptr ? Dim::unknown() : Dim(std::get<int64_t>(axis)));
    dim_names.push_back(dim_name != nullptr ? *dim_name : "");
  }
  Value* value = file_.graph->add_input(name, {.dtype = dtype, .shape = dims});
  file_.inputs.push_back({name, *value, std::move(dim_names)});
  return {builder_, value};
}

void ModelGraph::output(const std::string& name, const Term& value) {
  Port port = {name, {.dtype = value->dtype, .shape = value->shape}, {}};
  const std::vector<std::string>& names = file_.inputs[0].dim_names;
  for (int axis = 0; axis < value->rank(); ++axis)
    port.dim_names.push_back(!value->dim(axis).is_known() && axis < std::ssize(names) ? names[axis] : "");
  value->name = name;
  file_.graph->add_output(value);
  file_.outputs.push_back(std::move(port));
}

ModelFile ModelGraph::finish(bool fuses) {
  weights_.refuse_unused(family_.architecture);
  Settings(checkpoint_).refuse_unread();
  for (const Config& config : configs_) {
    const Json* part = &config.given();
    within("config.json", [&] { refuse_unknown_keys(*checkpoint_.config, {&part, 1}); });
  }

  file_.graph->sweep();
  if (fuses) fuse_blocks(*file_.graph, no_folding_);
  std::map<std::string_view, size_t> counts;
  for (const Node& node : file_.graph->nodes()) ++counts[node.op()];
  for (const auto& [op, count] : counts) file_.operators.push_back({std::string(op), count});
  return std::move(file_);
}

}  // namespace doppio::models
