// What is wanted of a model.
#pragma once

namespace doppio::models {

enum class Part {
  kWhole,         // With the head that it was saved with.
  kHiddenStates,  // Each token's, before any head.
  kScores,        // A classifier's.
};

}  // namespace doppio::models
