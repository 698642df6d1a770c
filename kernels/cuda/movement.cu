// Kernels that move bytes without looking at them. A thread moves one unit, which the host makes as wide as
// the strides allow.
#include "indexing.cuh"
#include "numbers.cuh"

namespace doppio::cuda {

template <typename Unit>
__device__ inline void copy(const CopyArguments& arguments) {
  const uint32_t index = thread_number();
  if (index >= arguments.count) return;

  const auto offsets = locate(arguments.walk, index);
  static_cast<Unit*>(arguments.target)[offsets.of[1]] =
      static_cast<const Unit*>(arguments.source)[offsets.of[0]];
}

template <typename Unit>
__device__ inline void gather(const GatherArguments& arguments) {
  const uint32_t index = thread_number();
  if (index >= arguments.count) return;

  const auto offsets = locate(arguments.walk, index);
  Unit& listed = static_cast<Unit*>(arguments.rows)[index];
  int source = offsets.of[0];
#pragma unroll
  for (int axis = 0; axis < kMaxAxes; ++axis) {
    if (axis == arguments.depth) break;
    const int64_t position = read<int64_t>(arguments.indices, arguments.index_type, offsets.of[1] + axis);
    const int extent = arguments.extents[axis];
    if (position < -extent || position >= extent) {
      if (!arguments.scatters) listed = {};
      return complain(arguments.reporter, Complaint::kIndexOutOfRange, position, extent);
    }
    source += static_cast<int>(position < 0 ? position + extent : position) * arguments.strides[axis];
  }
  Unit& indexed = static_cast<Unit*>(arguments.data)[source];
  (arguments.scatters ? indexed : listed) = arguments.scatters ? listed : indexed;
}

DOPPIO_UNIT_KERNELS(copy, CopyArguments)
DOPPIO_UNIT_KERNELS(gather, GatherArguments)

}  // namespace doppio::cuda
