// The geometry of Slice and Pad, which their shape rules and every back end's kernels share.
#pragma once

#include "core/tensor.h"

namespace doppio {

// The elements first, first + step, ... of one axis.
struct Stretch {
  int64_t first = 0;
  int64_t step = 1;
  int64_t count = 0;
};

// Clamps one of Slice's ranges to an axis of `size` elements.
Stretch resolve_slice(int64_t size, int64_t start, int64_t end, int64_t step);

// A stretch for every axis, from inputs that Slice's shape rule has accepted. `axes` and `steps` may be null.
std::vector<Stretch> resolve_slice(const Shape& shape, const Tensor& starts, const Tensor& ends,
                                   const Tensor& axes, const Tensor& steps);

// Where a slice lies in its dense input, in elements.
struct SlicePlace {
  Integers strides;
  int64_t offset = 0;
};
SlicePlace place_slice(const Shape& shape, const std::vector<Stretch>& stretches);

// Pad's amounts for every axis: all the beginnings, then all the ends. `axes` may be null.
Integers resolve_pads(int rank, const Integers& pads, const Integers* axes);

}  // namespace doppio
