#include "tasks/adapter_training.h"

#include <set>

#include "core/file_ledger.h"
#include "core/random.h"
#include "tasks/chat.h"

namespace doppio::tasks {
namespace {

constexpr int64_t kUsualContext = 512;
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

// Every token but the first is a target once.
void cut_samples(const tokenizers::Tokenizer& tokenizer, const std::vector<int32_t>& tokens, int64_t length,
                 train::Job& job) {
  const Shape shape = {ceil_div(std::ssize(tokens) - 1, length), length};
  std::vector<int32_t> inputs(tokens.begin(), tokens.end() - 1);
  std::vector<int32_t> targets(tokens.begin() + 1, tokens.end());
  inputs.resize(element_count(shape), tokens.back());
  targets.resize(element_count(shape), train::kIgnoredLabel);
  if (const std::optional<int32_t> opening = opening_token(tokenizer, tokens)) {
    for (int64_t sample = 0; sample < shape[0]; ++sample) inputs[sample * length] = *opening;
  }
  job.inputs = {{"tokens", "the text", Tensor::from(inputs, shape)}};
  job.targets = {"targets", "the text", Tensor::from(targets, shape)};
}

train::Weights list_weights(const Graph& graph, const models::Adapter& adapter) {
  std::map<std::string, train::Weight> named;
  for (const auto& [matrix, update] : adapter.updates) {
    named[nn::down_name(matrix)] = {nn::down_name(matrix), update.down};
    named[nn::up_name(matrix)] = {nn::up_name(matrix), update.up};
  }
  size_t position = 0;
  for (const Node& node : graph.nodes()) {
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const auto weight = node.input(index) != nullptr ? named.find(node.input(index)->name) : named.end();
      if (weight != named.end()) weight->second.uses.push_back({position, index});
    }
    ++position;
  }
  train::Weights weights;
  for (const auto& [name, weight] : named) weights.list.push_back(weight);
  return weights;
}

// The weights' names and shapes are checked elsewhere, which leaves their scales.
std::string fingerprint_adapted(const Adapted& model) {
  ModelFiles files;
  for (const std::string& path : model.checkpoint.files) files[path] = MappedFile::open(path);
  std::set<float> scales;
  for (const auto& [matrix, update] : model.adapter.updates) scales.insert(update.scale);
  std::string result = train::fingerprint(files) + " with updates scaled by";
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
  const models::Dimensions sizes = models::Dimensions::read(checkpoint);
  if (training.context > sizes.trained_context)
    reject("the context can be at most the model's own, {} tokens", sizes.trained_context);
  model->adapter = start_adapter(checkpoint, training, job);

  if (!tokenizers::Tokenizer::is_in(checkpoint.metadata)) fail(Fault::kUnsupported, "it has no tokeniser");
  const tokenizers::Tokenizer tokenizer = tokenizers::Tokenizer::load(checkpoint.metadata, training.notice);
  const std::vector<int32_t> tokens = tokenizer.encode(training.text, true);
  if (tokens.size() < 2) reject("the text needs at least 2 tokens, but has {}", tokens.size());
  const int64_t length =
      training.context != 0 ? training.context
                            : std::min({kUsualContext, sizes.usual_context, std::ssize(tokens) - int64_t{1}});
  cut_samples(tokenizer, tokens, length, job);
  if (job.settings.batch == 0) job.settings.batch = 1;

  const std::shared_ptr<Graph> graph =
      models::DecoderGraph::build(checkpoint, model->adapter, nn::WholeSequences{length});
  const Value& input = *graph->inputs()[0];
  return {.inputs = {{input.name, input, {}}},
          .weights = list_weights(*graph, model->adapter),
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
