#include "tasks/batch_graph.h"

#include "core/convert.h"
#include "graph/rows/independence.h"
#include "runtime/evaluate.h"

namespace doppio::tasks {
namespace {

// Zeros of the port's shape. `sizes` are for its dynamic axes.
Tensor stand_in(const Port& port, Shape sizes) {
  if (port.facts.rank() != std::ssize(sizes)) return {};
  for (int axis = 0; axis < port.facts.rank(); ++axis) {
    if (port.facts.dim(axis).is_known()) sizes[axis] = port.facts.dim(axis).value();
  }
  return Tensor::zeros(DType::kFloat32, sizes);
}

}  // namespace

BatchGraph::BatchGraph(Runner runner, const ModelSource& files,
                       std::initializer_list<std::string_view> outputs)
    : runner_(std::move(runner)),
      is_ours_(files.checkpoint() != nullptr),
      image_side_(files.config()["vision_config"]["image_size"].is_number()
                      ? files.config()["vision_config"].integer("image_size")
                      : 224) {
  if (runner_.outputs().empty()) fail(Fault::kUnsupported, "it has no output");
  const auto found =
      std::ranges::find_if(outputs, [&](std::string_view name) { return runner_.output(name) != nullptr; });
  if (found != outputs.end()) output_ = runner_.output(*found) - runner_.outputs().data();
}

Tensors BatchGraph::complete(NamedTensors inputs) const {
  const int64_t rows = inputs.begin()->second.shape()[0];
  const bool has_towers = runner_.input("input_ids") != nullptr && runner_.input("pixel_values") != nullptr;
  for (const Port& port : runner_.inputs()) {
    if (inputs.contains(port.name)) continue;
    Tensor zeros;
    if (port.name.starts_with("past_key_values")) zeros = stand_in(port, {rows, 0, 0, 0});
    if (has_towers)
      zeros =
          stand_in(port, port.name == "pixel_values" ? Shape{1, 3, image_side_, image_side_} : Shape{1, 1});
    if (zeros) inputs[port.name] = zeros;
  }
  return runner_.arrange(inputs);
}

bool BatchGraph::can_join(const Tensors& inputs) const {
  if (is_ours_) return true;
  Shape sizes;
  for (const Tensor& input : inputs) {
    if (input.rank() > 0) sizes.insert(sizes.end(), input.shape().begin() + 1, input.shape().end());
  }
  const std::lock_guard lock(mutex_);
  const auto [verdict, is_new] = verdicts_.try_emplace(sizes, false);
  if (!is_new) return verdict->second;
  try {
    const Session& session = runner_.session();
    check_row_independence(session.graph(), inputs, load_time_folding(session.environment()).evaluate);
    verdict->second = true;
  } catch (const Error&) {
    // Each row then has a run of its own.
  }
  return verdict->second;
}

Tensors BatchGraph::run(const std::vector<Tensors>& batches, const BatchOptions& options) const {
  Tensors results;
  const auto keep = [&](const Tensors& outputs) {
    results.push_back(convert(on_host(outputs.at(output_)), DType::kFloat32));
  };
  if (options.run_model) {
    for (const Tensors& outputs : options.run_model(batches)) keep(outputs);
  } else {
    for (const Tensors& inputs : batches) keep(runner_.session().run(inputs, options.run));
  }
  return results;
}

}  // namespace doppio::tasks
