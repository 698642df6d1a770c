// Which steps go in which kernel.
#pragma once

#include <map>

#include "backends/generator/recipes.h"

namespace doppio::generator {

// The steps that compute one stored value. A cheap step may be in several groups.
struct Group {
  std::vector<size_t> members;  // The last step first, which is the one that is stored.

  // The members whose loop the threads share. They all have these rows and this extent.
  std::vector<size_t> shared = {};
  int64_t rows = 0;
  Extent extent = {};
};

// A fusible step that is no group's first member is not needed.
std::vector<Group> find_groups(std::span<const StepOutline> steps);

// Whether a step's input is a tensor that its code reads.
bool is_read(const StepOutline& step, size_t position);

}  // namespace doppio::generator
