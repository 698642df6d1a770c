#include "graph/permutation.h"

#include <numeric>

#include "core/error.h"

namespace doppio {

void check_permutation(const Integers& permutation, size_t rank) {
  uint64_t seen = 0;
  for (const int64_t axis : permutation) {
    if (axis >= 0 && axis < kMaxRank) seen |= uint64_t{1} << axis;
  }
  if (permutation.size() != rank || rank > kMaxRank || seen != (uint64_t{1} << rank) - 1) {
    reject("{} is not a permutation of {} axes", describe(permutation), rank);
  }
}

Integers permutation_of(const Attributes& attributes, int rank) {
  Integers permutation = identity_permutation(rank);
  std::reverse(permutation.begin(), permutation.end());
  permutation = attributes.integers("perm", permutation);
  for (int64_t& axis : permutation) axis = normalize_axis(axis, rank);
  check_permutation(permutation, rank);
  return permutation;
}

Integers inverse(const Integers& permutation) {
  check_permutation(permutation, permutation.size());
  Integers result(permutation.size());
  for (int64_t axis = 0; axis < std::ssize(permutation); ++axis) result[permutation[axis]] = axis;
  return result;
}

Integers identity_permutation(int rank) {
  Integers permutation(std::max(rank, 0));
  std::iota(permutation.begin(), permutation.end(), 0);
  return permutation;
}

bool is_identity(const Integers& permutation) {
  return permutation == identity_permutation(static_cast<int>(permutation.size()));
}

Integers to_channels_last(int rank) {
  Integers permutation = identity_permutation(rank);
  if (rank > 2) std::rotate(permutation.begin() + 1, permutation.begin() + 2, permutation.end());
  return permutation;
}

Integers to_channels_first(int rank) { return inverse(to_channels_last(rank)); }

}  // namespace doppio
