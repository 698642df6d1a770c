// Permutations of axes, as Transpose reads them: output axis i is input axis permutation[i].
#pragma once

#include "graph/attributes.h"

namespace doppio {

// Rejects anything but a permutation of [0, rank).
void check_permutation(const Integers& permutation, size_t rank);

// A Transpose's checked permutation; by default it reverses the axes.
Integers permutation_of(const Attributes& attributes, int rank);

template <typename T>
std::vector<T> permute(const std::vector<T>& items, const Integers& permutation) {
  check_permutation(permutation, items.size());
  std::vector<T> result;
  result.reserve(items.size());
  for (const int64_t axis : permutation) result.push_back(items[axis]);
  return result;
}

// Transposing by `first` and then by `second`, in one step.
inline Integers compose(const Integers& first, const Integers& second) { return permute(first, second); }

Integers inverse(const Integers& permutation);
Integers identity_permutation(int rank);
bool is_identity(const Integers& permutation);

// [N,C,spatial...] to [N,spatial...,C], and back.
Integers to_channels_last(int rank);
Integers to_channels_first(int rank);

}  // namespace doppio
