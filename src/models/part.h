// What is wanted of a model.
#pragma once

namespace doppio::models {

enum class Part {
  kWhole,          // With the head that it was saved with.
  kHiddenStates,   // Before any head. Of a model with two towers, the text's vector.
  kImageFeatures,  // The vector of that model's other tower.
  kScores,         // A classifier's.
  kWithDraftHead,  // A whole language model, and its layer that predicts the token after the next.
};

constexpr bool gives_logits(Part part) { return part == Part::kWhole || part == Part::kWithDraftHead; }

}  // namespace doppio::models
