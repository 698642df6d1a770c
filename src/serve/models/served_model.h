// A model that is loaded.
#pragma once

#include <doppio/tasks.hpp>
#include <doppio/transcription.hpp>
#include <doppio/voice.hpp>
#include <optional>

#include "serve/inference/batcher.h"
#include "serve/models/card.h"

namespace doppio::serve {

// A language model, a transcriber, or a graph with its batcher, which may embed, score or speak text too.
struct ServedModel {
  // `options` replace the settings' own. Returns how much memory it may come to take.
  uint64_t open(const Settings& settings, const LanguageOptions& options);

  // The first run packs the weights, which no client should wait for.
  void warm_up() const;

  // Adds what is known only now to its card.
  void update(ModelCard& own) const;

  const ModelCard& card;
  uint64_t bytes = 0;  // Its part of the budget.
  std::optional<LanguageModel> language = {};
  std::optional<Transcriber> transcriber = {};
  std::unique_ptr<Batcher> batcher = nullptr;
  std::optional<Embedder> embedder = {};
  std::optional<Classifier> classifier = {};
  bool shares_runs = false;  // Whether those two run on the batcher.
  int64_t dimensions = 0;    // The embedder's.
  std::optional<Voice> voice = {};
};

// The model stays in memory while one of these lives.
using Lease = std::shared_ptr<const ServedModel>;

// What any but a language model is counted as: its weights, and as much again to work in.
inline uint64_t estimate_bytes(const ModelCard& card) { return 2 * card.weight_bytes + 1; }

}  // namespace doppio::serve
