// Scores for texts, pairs of texts and images, as transformers' pipelines and CrossEncoder give them.
#pragma once

#include "tasks/sentence_modules.h"
#include "tasks/towers.h"

namespace doppio::tasks {

// Any number of threads may use one at once.
class Classifier {
 public:
  // `labels` rename a head's classes. A model with two towers needs them: it compares an image with each, in
  // place of the "{}" of `label_template`.
  Classifier(const Loader& loader, const ModelSource& files, std::vector<std::string> labels,
             const std::optional<std::string>& label_template);

  const Towers& towers() const { return towers_; }
  bool compares() const { return towers_.takes_text() && towers_.takes_images(); }

  // By class. Empty if nothing names them.
  const std::vector<std::string>& labels() const { return labels_; }

  // Both give float32[count,classes].
  Tensor classify(std::span<const EncodedText> texts, const BatchOptions& options) const;
  Tensor classify(std::span<const Tensor> images, const BatchOptions& options) const;

  // float32[count], for pairs of a query and a text.
  Tensor rerank(std::span<const EncodedText> pairs, const BatchOptions& options) const;

 private:
  enum class Squash { kSoftmax, kSigmoid, kNone };

  void read_head(const Loader& loader, const ModelSource& files);
  void encode_labels(const ModelSource& files, const std::string& label_template);
  void score_texts(std::span<const EncodedText> texts, const BatchOptions& options,
                   FunctionRef<void(size_t text, std::span<const float> logits)> use) const;
  Vector compare(const Tensor& image) const;
  Vector squash(std::span<const float> scores, const BatchGraph* graph) const;

  Towers towers_;
  std::vector<std::string> labels_;
  bool are_labels_given_;
  Squash squash_ = Squash::kSoftmax;

  // For two towers: the labels as an export's inputs, or else as vectors whose products with a unit vector
  // and `bias_` are the logits.
  NamedTensors label_inputs_;
  std::vector<Vector> label_vectors_;
  float bias_ = 0;
};

}  // namespace doppio::tasks
