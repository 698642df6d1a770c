// Texts and images as vectors, as sentence-transformers and transformers give them.
#pragma once

#include "tasks/sentence_modules.h"
#include "tasks/towers.h"

namespace doppio::tasks {

struct EmbedOptions : TextOptions {
  int64_t dimensions = 0;  // Zero for all.
  bool normalizes = false;
};

// Whether its files say that it is made for embedding, even if it is a causal language model.
bool is_embedding_model(const hub::Resolved& model);

// Any number of threads may use one at once.
class Embedder {
 public:
  Embedder(const Loader& loader, const ModelSource& files);

  const Towers& towers() const { return towers_; }

  // Both give float32[count,dimensions].
  Tensor embed(std::span<const EncodedText> texts, const EmbedOptions& options) const;
  Tensor embed(std::span<const Tensor> images, const EmbedOptions& options) const;

 private:
  size_t count_skipped(const EmbedOptions& options) const;

  Towers towers_;
  std::optional<SentenceModules> modules_;  // Unless the graph pools.
};

}  // namespace doppio::tasks
