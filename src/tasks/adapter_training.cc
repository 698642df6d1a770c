#include "tasks/adapter_training.h"

#include <set>

#include "core/file_ledger.h"
#include "core/random.h"

namespace doppio::tasks {
namespace {

constexpr int64_t kUsualRank = 8;

struct Adapted {
  models::Checkpoint checkpoint;
  models::Adapter adapter = {};
};

models::Adapter start_adapter(const models::Checkpoint& checkpoint, const AdapterTraining& training,
                              const train::Job& job) {
  if (!training.start.empty()) return models::read_adapter(checkpoint, training.start);
  const int64_t rank = training.rank != 0 ? training.rank : kUsualRank;
  const models::AdapterRecipe recipe = {job.model_path, rank,
                                        training.alpha != 0 ? training.alpha : static_cast<double>(rank),
                                        training.modules};
  Random random(job.settings.seed, Random::kAdapter);
  return models::make_adapter(checkpoint, recipe, [&] { return random.next_signed(); });
}

std::map<std::string, Tensor> named_updates(const models::Adapter& adapter) {
  std::map<std::string, Tensor> named;
  for (const auto& [matrix, update] : adapter.updates) {
    named[nn::down_name(matrix)] = update.down;
    named[nn::up_name(matrix)] = update.up;
  }
  return named;
}

// The weights' names and shapes are checked elsewhere, which leaves their scales.
std::string fingerprint_adapted(const Adapted& model) {
  std::set<float> scales;
  for (const auto& [matrix, update] : model.adapter.updates) scales.insert(update.scale);
  std::string result = train::fingerprint_files(model.checkpoint.files) + " with updates scaled by";
  for (const float scale : scales) result += text(" {}", scale);
  return result;
}

void write_trained_adapter(const Adapted& model, const std::string& folder,
                           FunctionRef<Tensor(const train::Weight&)> value_of) {
  models::Adapter adapter = model.adapter;
  for (auto& [matrix, update] : adapter.updates) {
    update.down = value_of({nn::down_name(matrix), update.down});
    update.up = value_of({nn::up_name(matrix), update.up});
  }
  models::write_adapter(model.checkpoint, adapter, folder);
}

}  // namespace

train::Subject open_adapted(train::Job& job, const AdapterTraining& training) {
  const auto model = std::make_shared<Adapted>(Adapted{models::open_checkpoint(training.checkpoint_path)});
  const models::Checkpoint& checkpoint = model->checkpoint;
  models::decoder_family_of(checkpoint);
  model->adapter = start_adapter(checkpoint, training, job);
  const int64_t length = cut_samples(checkpoint, training.samples, job);
  if (job.settings.batch == 0) job.settings.batch = 1;

  nn::StoredWeights weights(checkpoint.tensors, nn::Blocks::kAll, model->adapter.updates);
  const std::shared_ptr<Graph> graph =
      models::DecoderGraph::build(checkpoint, weights, nn::WholeSequences{length});
  const Value& input = *graph->inputs()[0];
  return {.inputs = {{input.name, input, {}}},
          .weights = train::find_weights(*graph, named_updates(model->adapter)),
          .graph = [graph] { return graph; },
          .fingerprint = [model] { return fingerprint_adapted(*model); },
          .check_output =
              [&job] {
                for (const char* name : {"", "/adapter_config.json", "/adapter_model.safetensors"})
                  FileLedger::claim_output(job.output_path + name);
                models::prepare_adapter_folder(job.output_path);
              },
          .write = [&job, model](auto value_of,
                                 int64_t) { write_trained_adapter(*model, job.output_path, value_of); }};
}

}  // namespace doppio::tasks
