// The best classes of a classifier's output.
#pragma once

#include <doppio/doppio.hpp>
#include <string>
#include <vector>

namespace doppio::cli {

struct RankedClass {
  size_t index;
  std::string label;  // Empty without a labels file.
  double score;       // As the model gave it.
  double probability;
};

// The `count` best of each row of `scores`, whose last axis is the classes. `labels_path` may be empty.
std::vector<std::vector<RankedClass>> best_classes(const Tensors::Entry& scores, size_t count,
                                                   const std::string& labels_path);

}  // namespace doppio::cli
