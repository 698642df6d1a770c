// The best classes of a classifier's output.
#pragma once

#include <doppio/doppio.hpp>
#include <span>
#include <string>
#include <vector>

#include "cli/inputs/labels.h"

namespace doppio::cli {

struct RankedClass {
  size_t index;
  std::string label;  // Empty if it has none.
  double score;       // As the model gave it.
  double probability;
};

// The best first, and NaNs last.
std::vector<size_t> best_indices(std::span<const double> row, size_t count);

// The `count` best of each row of `scores`, whose last axis is the classes.
std::vector<std::vector<RankedClass>> best_classes(const Tensors::Entry& scores, size_t count,
                                                   const Labels& names);

}  // namespace doppio::cli
