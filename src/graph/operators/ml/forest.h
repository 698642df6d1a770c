// The one form of ai.onnx.ml's three tree ensembles.
//
// doppio.Forest(x [N,F], tables...) -> [N,"targets"]
//
// Each row goes down each tree to a leaf, whose weights it adds to their targets, in the trees' order; or
// with an "aggregate" of 1 or 2, each target keeps its least or largest weight. x, the splits and the weights
// are all float32 or all float64.
#pragma once

#include <span>

#include "graph/attributes.h"

namespace doppio {

struct Forest {
  enum Input : size_t { kX, kRoots, kBranches, kSplits, kLeafEnds, kTargets, kWeights, kInputCount };
  enum Aggregate { kSum, kLeast, kLargest };
  enum Test : int32_t { kAtMost, kBelow, kAmong };

  // A link is a later branch's position, or the complement of a leaf's.
  struct Branch {
    int32_t feature;
    Test test;
    int32_t first_split;  // kAmong has several, in ascending order; the others one.
    int32_t split_count;
    int32_t if_true;
    int32_t if_false;
    int32_t passes_nan;
  };
  static constexpr int64_t kBranchWords = sizeof(Branch) / sizeof(int32_t);

  // From the inputs after x. It rejects tables that could lead a walk astray.
  Forest(std::span<const Tensor> tables, const Attributes& attributes);

  std::vector<int32_t> roots;
  std::vector<Branch> branches;
  std::vector<double> splits;
  std::vector<int32_t> leaf_starts;  // In the next two; it has one more entry, for the end.
  std::vector<int32_t> targets;
  std::vector<double> weights;
};

}  // namespace doppio
