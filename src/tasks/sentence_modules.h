// sentence-transformers' modules after the transformer: from a text's token vectors to its embedding.
#pragma once

#include "tasks/model_source.h"

namespace doppio::tasks {

using Vector = std::vector<float>;

// Scales it to length 1, unless it is zero.
void normalize(std::span<float> vector);

class SentenceModules {
 public:
  // Without sentence-transformers' files, it pools as that library would, or as a GGUF file says.
  explicit SentenceModules(const ModelSource& files);

  bool includes_prompt() const { return includes_prompt_; }
  bool reads_only_last_token() const { return modes_ == std::vector{Mode::kLast}; }

  // `rows` has a vector of `width` for each token. The first `skipped` are a prompt's.
  Vector apply(std::span<const float> rows, size_t width, size_t skipped) const;

  // Fails if modules.json lists more than the transformer.
  static void expect_none(const ModelSource& files);

 private:
  enum class Mode { kFirst, kMax, kMean, kSumOverRoot, kWeightedMean, kLast };

  void read_gguf(const ModelSource& files);
  void read_pooling(const Json& root);
  void add_module(const ModelSource& files, const Json& module);
  static void pool(Mode mode, std::span<const float> rows, size_t skipped, std::span<float> result);

  std::vector<Mode> modes_;
  bool includes_prompt_ = true;
  std::vector<std::function<void(Vector&)>> steps_;
};

}  // namespace doppio::tasks
