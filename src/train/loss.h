// The losses, as parts of a graph.
#pragma once

#include "graph/builder.h"
#include "train/settings.h"

namespace doppio::train {

// As in PyTorch, a class label that does not count.
constexpr int64_t kIgnoredLabel = -100;

// What the loss turned out to be, once the sizes were known.
struct Objective {
  Loss loss = Loss::kAutomatic;
  int64_t classes = 0;  // Zero unless the targets are class labels.
};

struct LossTerms {
  Objective objective;
  Value* mean;
  Value* sums;  // [3,samples]: each one's losses, its right answers, and the number of its terms.
};

// `targets` are int64 or float32. A Softmax or a Sigmoid that ends the model is left to the loss.
LossTerms append_loss(Builder& builder, Value* output, Value* targets, Loss loss);

}  // namespace doppio::train
