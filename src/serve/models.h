// The models that are served, by name.
#pragma once

#include <doppio/tasks.hpp>
#include <doppio/transcription.hpp>
#include <optional>

#include "serve/inference/batcher.h"
#include "serve/module.h"

namespace doppio::serve {

// A language model, a transcriber, or a graph with its batcher, which may embed or score text too.
struct ServedModel {
  Source source;
  std::string label;  // For its metrics.
  std::optional<LanguageModel> language = {};
  std::optional<Transcriber> transcriber = {};
  std::unique_ptr<Batcher> batcher = nullptr;
  std::optional<Embedder> embedder = {};
  std::optional<Classifier> classifier = {};
  bool shares_runs = false;  // Whether those two run on the batcher.
  int64_t dimensions = 0;    // The embedder's.
};

class Models {
 public:
  explicit Models(const Settings& settings);

  const std::vector<ServedModel>& all() const { return models_; }
  int64_t load_time() const { return load_time_; }

  // Throws a Refusal that lists the names.
  const ServedModel& named(std::string_view name) const;

  // The library's errors start with a model's path, which is not a client's business.
  std::string without_path(const std::string& message) const;

 private:
  std::vector<ServedModel> models_;
  int64_t load_time_;
};

}  // namespace doppio::serve
