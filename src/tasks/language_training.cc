#include "tasks/language_training.h"

#include <fnmatch.h>

#include "models/decoder_graph.h"
#include "quantize/trained.h"

namespace doppio::tasks {
namespace {

struct TrainedModel {
  models::Checkpoint checkpoint;
  std::map<std::string, models::Parameter> parameters;
  std::map<std::string, Tensor> trained;  // Those that are not frozen.
};

std::map<std::string, Tensor> choose_trained(const TrainedModel& model,
                                             const std::vector<std::string>& frozen) {
  std::map<std::string, Tensor> trained;
  for (const auto& [name, parameter] : model.parameters) trained[name] = parameter.initial;
  for (const std::string& pattern : frozen) {
    const auto matches = [&](const auto& entry) {
      return fnmatch(pattern.c_str(), entry.first.c_str(), 0) == 0;
    };
    if (std::ranges::none_of(model.parameters, matches))
      reject("no weight's name matches \"{}\"; the first is \"{}\"", pattern,
             model.parameters.begin()->first);
    std::erase_if(trained, matches);
  }
  if (trained.empty()) reject("all of its weights are frozen");
  return trained;
}

}  // namespace

train::Subject open_language_model(train::Job& job, const LanguageTraining& training) {
  // One sample's gradient is too noisy to start from.
  constexpr int64_t kNewModelsBatch = 8;
  const auto model = std::make_shared<TrainedModel>();
  models::Checkpoint& checkpoint = model->checkpoint;
  std::optional<models::NewLayers> fresh;
  if (models::is_config(training.path)) {
    std::tie(checkpoint, fresh) = models::open_new_model(training.path, training.samples.has_conversations);
  } else {
    checkpoint = models::open_checkpoint(training.path);
  }
  models::decoder_family_of(checkpoint);
  if (job.settings.batch == 0) job.settings.batch = fresh ? kNewModelsBatch : 1;

  models::TrainedWeights weights(checkpoint, std::move(fresh), training.is_ternary, job.settings.seed);
  const int64_t length = cut_samples(checkpoint, training.samples, job);
  const std::shared_ptr<Graph> graph =
      models::DecoderGraph::build(checkpoint, weights, nn::WholeSequences{length});
  model->parameters = weights.parameters();
  model->trained = choose_trained(*model, job.settings.frozen);

  const auto fingerprint = [model, is_ternary = training.is_ternary] {
    return train::fingerprint_files(model->checkpoint.files) + (is_ternary ? ", made ternary" : "");
  };
  const auto write = [&job, model](FunctionRef<Tensor(const train::Weight&)> value_of, int64_t) {
    quantize::write_trained_model(
        job.output_path, model->checkpoint, model->parameters, [&](const std::string& name) {
          const Tensor& initial = model->parameters.at(name).initial;
          return model->trained.contains(name) ? value_of({name, initial}) : initial;
        });
  };
  const Value& input = *graph->inputs()[0];
  return {.inputs = {{input.name, input, {}}},
          .weights = train::find_weights(*graph, model->trained),
          .graph = [graph] { return graph; },
          .fingerprint = fingerprint,
          .check_output = [&job] { train::check_output_file(job.output_path); },
          .write = write};
}

}  // namespace doppio::tasks
