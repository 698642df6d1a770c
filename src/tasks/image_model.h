// A model that looks at images, with its preprocessing: from each image to a vector.
#pragma once

#include "tasks/batch_graph.h"

namespace doppio::tasks {

// Any number of threads may use one at once.
class ImageModel {
 public:
  // Null if the graph takes no image.
  static const Port* find_input(const Runner& graph);

  ImageModel(const Loader& loader, const ModelSource& files, Runner graph,
             std::initializer_list<std::string_view> outputs);

  const BatchGraph& graph() const { return graph_; }

  // Calls `use` with each image's part of the output, which keeps its first axis. `others` are further
  // inputs.
  void run(std::span<const Tensor> images, const NamedTensors& others, const BatchOptions& options,
           FunctionRef<void(size_t image, const Tensor& output)> use) const;

 private:
  BatchGraph graph_;
  const Port& input_;
  std::shared_ptr<const media::Preprocessor> preprocessor_;
  media::Input wanted_;
};

}  // namespace doppio::tasks
