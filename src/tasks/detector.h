// From an image to the boxes of the objects in it.
#pragma once

#include "tasks/detections.h"
#include "tasks/runner.h"

namespace doppio::tasks {

// Any number of threads may use one at once.
class Detector {
 public:
  // `labels`, if there are any, replace the model's own.
  Detector(const Loader& loader, const hub::Resolved& model, std::vector<std::string> labels);

  const std::shared_ptr<const media::Preprocessor>& preprocessor() const { return preprocessor_; }
  const std::vector<std::string>& labels() const { return labels_; }

  Detections detect(const Tensor& image, double min_score, const RunOptions& options) const;

  // For a caller that has run the model itself.
  Detections decode(std::span<const Tensor> outputs, const DetectionQuery& query) const;

  // Empty if the class has no name. A config's labels may describe another head of the model, so they count
  // only if they are as many as the classes.
  const char* label_of(const Detections& found, size_t index) const {
    return labels_.size() == found.class_count ? labels_[index].c_str() : "";
  }

 private:
  const Port& image_input() const;

  Runner graph_;
  std::shared_ptr<const media::Preprocessor> preprocessor_;
  bool are_labels_given_;
  std::vector<std::string> labels_;
};

}  // namespace doppio::tasks
