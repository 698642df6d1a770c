#include "serve/models.h"

#include <fmt/format.h>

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
  std::erase_if(sources, [](const Source& source) { return !is_language_model(source.path); });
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
    if (Encoder::resembles(model))
      served.encoder = std::make_unique<Encoder>(served.source.path, *served.batcher);
  } catch (const std::runtime_error& error) {
    note(fmt::format("it gives no embeddings: {}", error.what()));
  }
}

}  // namespace

Models::Models(const Settings& settings) : load_time_(std::time(nullptr)) {
  const std::map<std::string, double> shares = divide_memory(settings);
  for (const Source& source : settings.models) {
    ServedModel& served = models_.emplace_back(ServedModel{source, label("model", source.name)});
    if (shares.contains(source.name)) {
      load_language_model(settings.options, shares.at(source.name), served);
    } else {
      load_onnx_model(settings, served);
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
