#include "serve/models.h"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <map>

#include "serve/http/messages.h"
#include "serve/metrics.h"

namespace doppio::serve {
namespace {

// Each language model's share of the memory that is free when it loads, which goes by its weights' size. A
// cache on a GPU is allocated at once, so the next model finds less. On the host it takes memory only as it
// fills.
std::map<std::string, double> divide_memory(const Settings& settings) {
  std::vector<Source> sources = settings.models;
  std::erase_if(sources, [](const Source& source) {
    return !is_language_model(source.path) || is_embedding_model(source.path);
  });
  if (sources.size() == 1) return {{sources[0].name, 1}};

  LanguageOptions outline;
  outline.model.allow_unsupported = true;
  std::map<std::string, double> shares;
  double total = 0;
  for (const Source& source : sources)
    total += shares[source.name] =
        static_cast<double>(LanguageModel::load(source.path, outline).info().weight_bytes + 1);

  const std::string& device = settings.options.model.device;
  const bool is_on_gpu = device.starts_with("cuda") || device.starts_with("opencl");
  for (const Source& source : sources) {
    const double bytes = shares[source.name];
    shares[source.name] /= total;
    if (is_on_gpu) total -= bytes;
  }
  return shares;
}

void load_language_model(LanguageOptions options, double memory_share, ServedModel& served) {
  options.memory_share = memory_share;
  served.language = LanguageModel::load(served.source.path, options);
  // The first run packs the weights, which no client should wait for.
  served.language->generate({0}, {.max_tokens = 1}).rest();
}

bool has_port(const std::vector<const Port*>& ports, std::string_view name) {
  return std::ranges::any_of(ports, [&](const Port* port) { return port->name == name; });
}

void load_embedder(const TaskOptions& options, ServedModel& served) {
  const Embedder embedder = Embedder::load(served.source.path, options);
  served.dimensions = embedder.embed({"a"}).rows.shape()[1];
  served.embedder = embedder;
}

// A model with a tower for images gives its texts' vectors from the other alone.
void load_text_task(const Model& model, const Settings& settings, ServedModel& served) {
  served.shares_runs = !has_port(model.inputs(), "pixel_values");
  TaskOptions options = {settings.options.model};
  if (served.shares_runs) options.loaded = model;
  if (!has_port(model.outputs(), "logits")) return load_embedder(options, served);
  const Classifier classifier = Classifier::load(served.source.path, options);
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
  const auto note = [&settings, source = served.source](const std::string& message) {
    const std::string path = source.path + ": ";
    std::string text = message;
    if (const size_t start = text.find(path); start != std::string::npos) text.erase(start, path.size());
    settings.options.model.notice(fmt::format("{}: {}", source.name, text).c_str());
  };
  const Model model = Model::load(served.source.path, settings.options.model);
  served.batcher = std::make_unique<Batcher>(
      std::make_unique<Joiner>(model, settings.max_batch, settings.batch_axis, note), settings.run_timeout);
  try {
    if (reads_text(model)) load_text_task(model, settings, served);
  } catch (const std::runtime_error& error) {
    note(fmt::format("it takes no text: {}", error.what()));
  }
}

}  // namespace

Models::Models(const Settings& settings) : load_time_(std::time(nullptr)) {
  const std::map<std::string, double> shares = divide_memory(settings);
  for (const Source& source : settings.models) {
    ServedModel& served = models_.emplace_back(ServedModel{source, label("model", source.name)});
    if (shares.contains(source.name)) {
      load_language_model(settings.options, shares.at(source.name), served);
    } else if (is_transcriber(source.path)) {
      served.transcriber = Transcriber::load(source.path, {settings.options.model, settings.weights});
    } else if (!is_language_model(source.path)) {
      load_onnx_model(settings, served);
    } else {
      load_embedder({settings.options.model}, served);
    }
  }
}

const ServedModel& Models::named(std::string_view name) const {
  std::string names;
  for (const ServedModel& model : models_) {
    if (model.source.name == name) return model;
    names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", model.source.name);
  }
  throw Refusal(kNotFound, fmt::format("there is no model \"{}\"; the models are: {}", name, names), "model",
                "model_not_found");
}

std::string Models::without_path(const std::string& message) const {
  for (const ServedModel& model : models_) {
    const auto& [name, path] = model.source;
    if (message.starts_with(path + ": ")) return name + message.substr(path.size());
  }
  return message;
}

}  // namespace doppio::serve
