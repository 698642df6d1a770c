// From a classifier's scores to the probabilities of its classes.
#pragma once

#include <span>

namespace doppio::tasks {

// Independent scores each go through a sigmoid, and the others through one softmax.
void from_logits(std::span<double> scores, bool are_independent);

// The same for an export, which may end with its own softmax: a row that is a distribution already stays.
void to_probabilities(std::span<double> scores, bool are_independent);

}  // namespace doppio::tasks
