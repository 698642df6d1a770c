#include "tasks/adapter_training.h"

#include <set>

#include "core/file_ledger.h"
#include "core/random.h"
#include "tasks/chat.h"
#include "tasks/reply_samples.h"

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
void cut_text(const tokenizers::Tokenizer& tokenizer, const models::Dimensions& sizes,
              const AdapterTraining& training, train::Job& job) {
  const std::vector<int32_t> tokens = tokenizer.encode(training.text, true);
  if (tokens.size() < 2) reject("the text needs at least 2 tokens, but has {}", tokens.size());
  const int64_t length =
      training.context != 0 ? training.context
                            : std::min({kUsualContext, sizes.usual_context, std::ssize(tokens) - int64_t{1}});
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

// The inputs are all of a sample's tokens but its last, and the targets those but its first.
void tabulate_replies(const std::vector<ReplySample>& samples, train::Job& job) {
  int64_t length = 0;
  for (const ReplySample& sample : samples) length = std::max(length, std::ssize(sample.tokens) - 1);
  std::vector<int32_t> inputs;
  std::vector<int32_t> targets;
  for (const ReplySample& sample : samples) {
    for (int64_t next = 1; next <= length; ++next) {
      const bool is_padding = next >= std::ssize(sample.tokens);
      inputs.push_back(is_padding ? sample.tokens.back() : sample.tokens[next - 1]);
      targets.push_back(!is_padding && sample.is_learnt[next] ? sample.tokens[next] : train::kIgnoredLabel);
    }
  }
  const Shape shape = {std::ssize(samples), length};
  job.inputs = {{"tokens", "the conversations", Tensor::from(inputs, shape)}};
  job.targets = {"targets", "the conversations", Tensor::from(targets, shape)};
}

// Nothing is cut unless a context was chosen.
void cut_conversations(const models::Checkpoint& checkpoint, const tokenizers::Tokenizer& tokenizer,
                       const models::Dimensions& sizes, const AdapterTraining& training, train::Job& job) {
  const std::optional<chat::ChatTemplate> chat_template =
      chat::ChatTemplate::load(checkpoint.metadata, tokenizer);
  const size_t longest = (training.context != 0 ? training.context : sizes.trained_context) + 1;
  std::vector<ReplySample> samples;
  size_t shortened = 0;
  size_t dropped = 0;
  const auto add = [&](const TrainingConversation& conversation) {
    for (ReplySample& sample : cut_replies(conversation, tokenizer, chat_template)) {
      if (sample.tokens.size() > longest && training.context == 0)
        reject("it has {} tokens, but the model takes {}; choose a context to cut it to",
               sample.tokens.size(), sizes.trained_context);
      const bool is_cut = sample.tokens.size() > longest;
      sample.tokens.resize(std::min(sample.tokens.size(), longest));
      sample.is_learnt.resize(sample.tokens.size());
      const bool has_reply = std::ranges::count(sample.is_learnt, true) > 0;
      (has_reply ? shortened : dropped) += is_cut ? 1 : 0;
      if (has_reply) samples.push_back(std::move(sample));
    }
  };
  within("the conversations", [&] { read_conversations(training.text, add); });
  if (samples.empty()) reject("no reply starts within the context of {} tokens", training.context);
  if (shortened + dropped > 0 && training.notice) {
    training.notice(text("the context of {} tokens cuts {} of {} samples short, and leaves no reply in {}",
                         training.context, shortened, samples.size() + dropped, dropped));
  }
  tabulate_replies(samples, job);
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
  if (training.has_conversations)
    cut_conversations(checkpoint, tokenizer, sizes, training, job);
  else
    cut_text(tokenizer, sizes, training, job);
  const int64_t length = job.targets.array.shape()[1];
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
