// doppio_train_adapter(): a language model and a text, as a subject for the training loop.
#include <set>

#include "api/hub.h"
#include "api/language_model.h"
#include "api/options.h"
#include "api/train.h"
#include "core/file_ledger.h"
#include "core/random.h"
#include "models/decoder_graph.h"

namespace doppio::api {
namespace {

constexpr int64_t kUsualContext = 512;
constexpr int64_t kUsualRank = 8;

struct Adapted {
  models::Checkpoint checkpoint;
  models::Adapter adapter = {};
};

void check_adapter_options(const doppio_adapter_options& given, const doppio_train_options& training) {
  constexpr double kLargestAlpha = 1e9;
  if (!(given.alpha >= 0 && given.alpha <= kLargestAlpha))
    reject("alpha must be from 0 to {}, but is {}", kLargestAlpha, given.alpha);
  if (given.start != nullptr && (given.rank != 0 || given.alpha != 0 || given.module_count != 0))
    reject("the adapter to start from has its own rank, alpha and modules");
  if (training.frozen_count != 0 || training.new_classes != 0 || training.head_only != 0)
    reject("an adapter's weights are chosen by its modules, and there is no new head");
  if (training.label_count != 0 || training.preprocessor != nullptr)
    reject("a language model has no labels and no preprocessor");
  if (training.loss != DOPPIO_LOSS_AUTOMATIC && training.loss != DOPPIO_LOSS_CROSS_ENTROPY)
    reject("a language model's loss is the cross-entropy");
}

models::Adapter start_adapter(const models::Checkpoint& checkpoint, const doppio_adapter_options& given,
                           const train::Job& job, const doppio_model_options& options) {
  if (given.start != nullptr)
    return models::read_adapter(checkpoint, locate_path(given.start, hub::Need::kAdapter, options));
  const int64_t rank = given.rank != 0 ? given.rank : kUsualRank;
  models::AdapterRecipe recipe = {
      job.model_path, rank, given.alpha != 0 ? given.alpha : static_cast<double>(rank), {}};
  for (const char* module : span_of(given.modules, given.module_count, "list of modules"))
    recipe.modules.emplace_back(&required(module, "module's name"));
  Random random(job.settings.seed, Random::kAdapter);
  return models::make_adapter(checkpoint, recipe, [&] { return random.next_signed(); });
}

// Every token but the first is a target once. A model that wants a token before every text gets it at the
// start of every sample.
void cut_samples(const tokenizers::Tokenizer& tokenizer, const std::vector<int32_t>& tokens, int64_t length,
                 train::Job& job) {
  const Shape shape = {ceil_div(std::ssize(tokens) - 1, length), length};
  std::vector<int32_t> inputs(tokens.begin(), tokens.end() - 1);
  std::vector<int32_t> targets(tokens.begin() + 1, tokens.end());
  inputs.resize(element_count(shape), tokens.back());
  targets.resize(element_count(shape), train::kIgnoredLabel);
  const std::vector<int32_t> around = tokenizer.encode("", true);
  if (!around.empty() && around[0] == tokens[0]) {
    for (int64_t sample = 0; sample < shape[0]; ++sample) inputs[sample * length] = tokens[0];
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

train::Subject open_adapted(train::Job& job, std::string_view characters, const doppio_adapter_options& given,
                            const doppio_model_options& options) {
  const std::string path = locate(job.model_path, hub::Need::kCheckpoint, options).path;
  const auto model = std::make_shared<Adapted>(Adapted{models::open_checkpoint(path)});
  const models::Checkpoint& checkpoint = model->checkpoint;
  models::decoder_family_of(checkpoint);
  const models::Dimensions sizes = models::Dimensions::read(checkpoint);
  if (given.context > sizes.trained_context)
    reject("the context can be at most the model's own, {} tokens", sizes.trained_context);
  model->adapter = start_adapter(checkpoint, given, job, options);

  if (!tokenizers::Tokenizer::is_in(checkpoint.metadata)) fail(Fault::kUnsupported, "it has no tokeniser");
  const tokenizers::Tokenizer tokenizer = tokenizers::Tokenizer::load(checkpoint.metadata, resolve(options).notice);
  const std::vector<int32_t> tokens = tokenizer.encode(characters, true);
  if (tokens.size() < 2) reject("the text needs at least 2 tokens, but has {}", tokens.size());
  const int64_t length =
      given.context != 0 ? given.context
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

}  // namespace
}  // namespace doppio::api

doppio_status doppio_train_adapter(const char* path, const char* output_path, doppio_string text,
                                   const doppio_adapter_options* adapter, const doppio_train_options* options,
                                   const doppio_train_report** report) {
  using namespace doppio::api;
  return guard([&] {
    const doppio_adapter_options given = read_options(adapter);
    const doppio_train_options training = read_options(options);
    check_adapter_options(given, training);
    const std::string characters = string_of(text);

    doppio::train::Job job = {&required(path, "path"), &required(output_path, "output's path")};
    job.open = [&](doppio::train::Job& running) {
      return open_adapted(running, characters, given, read_options(training.model));
    };
    const doppio_train_report* result = train_model(std::move(job), training);
    if (report != nullptr) *report = result;
  });
}
