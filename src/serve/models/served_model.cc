#include "serve/models/served_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <doppio/hub.hpp>

namespace doppio::serve {
namespace {

bool has_port(const std::vector<const Port*>& ports, std::string_view name) {
  return std::ranges::any_of(ports, [&](const Port* port) { return port->name == name; });
}

void load_embedder(const TaskOptions& options, ServedModel& served) {
  const Embedder embedder = Embedder::load(served.card.source.path, options);
  served.dimensions = embedder.embed({"a"}).rows.shape()[1];
  served.embedder = embedder;
}

// A model with a tower for images gives its texts' vectors from the other alone.
void load_text_task(const Model& model, const Settings& settings, ServedModel& served) {
  served.shares_runs = !has_port(model.inputs(), "pixel_values");
  TaskOptions options = {settings.options.model};
  if (served.shares_runs) options.loaded = model;
  if (!has_port(model.outputs(), "logits")) return load_embedder(options, served);
  const Classifier classifier = Classifier::load(served.card.source.path, options);
  classifier.classify({"a"});
  served.classifier = classifier;
}

bool reads_text(const Model& model) {
  const auto is_for_tokens = [](const Port* port) {
    return std::string_view(port->name).ends_with("logits") && port->rank > 2;
  };
  return has_port(model.inputs(), "input_ids") && std::ranges::none_of(model.outputs(), is_for_tokens);
}

void load_onnx_model(const Settings& settings, ServedModel& served) {
  const auto note = [&settings, source = served.card.source](const std::string& message) {
    const std::string path = source.path + ": ";
    std::string text = message;
    if (const size_t start = text.find(path); start != std::string::npos) text.erase(start, path.size());
    settings.options.model.notice(fmt::format("{}: {}", source.name, text).c_str());
  };
  const Model model = Model::load(resolve_model(served.card.source.path).path, settings.options.model);
  served.batcher = std::make_unique<Batcher>(
      std::make_unique<Joiner>(model, settings.max_batch, settings.batch_axis, note), settings.run_timeout);
  try {
    if (reads_text(model)) load_text_task(model, settings, served);
    if (is_voice(served.card.source.path))
      served.voice = Voice::load(served.card.source.path, {settings.options.model, model});
  } catch (const std::runtime_error& error) {
    note(fmt::format("it takes no text: {}", error.what()));
  }
}

}  // namespace

uint64_t ServedModel::open(const Settings& settings, const LanguageOptions& options) {
  const std::string& path = card.source.path;
  switch (kind_of(path)) {
    case ModelKind::kLanguage:
      language = LanguageModel::load(path, options);
      return language->info().memory_bytes;
    case ModelKind::kPooledLanguage:
      load_embedder({settings.options.model}, *this);
      break;
    case ModelKind::kSpeech:
      transcriber = Transcriber::load(path, {settings.options.model, settings.weights});
      break;
    case ModelKind::kGraph:
      load_onnx_model(settings, *this);
      break;
  }
  return estimate_bytes(card);
}

void ServedModel::warm_up() const {
  if (language) language->generate({0}, {.max_tokens = 1}).rest();
}

void ServedModel::update(ModelCard& own) const {
  if (language) {
    own.capabilities = capabilities_of(*language);
    own.context = language->info().context;
    return;
  }
  own.capabilities = (transcriber ? kTranscribes : 0U) | (batcher ? kRunsTensors : 0U) |
                     (embedder ? kEmbeds : 0U) | (classifier ? kScores : 0U) | (voice ? kSpeaks : 0U);
}

}  // namespace doppio::serve
