// Kernels that move bytes without looking at them. A thread moves one unit, which the host makes as wide as
// the strides allow.
#include "copy_arguments.h"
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

__device__ inline void copy_listed(const CopyList& list) {
  // The last copy that starts at or before this block.
  int own = 0;
  for (int step = CopyList::kCapacity / 2; step > 0; step /= 2) {
    if (own + step < list.count && list.copies[own + step].first_block <= blockIdx.x) own += step;
  }
  const CopyList::Copy copy = list.copies[own];
  const uint32_t first = (blockIdx.x - copy.first_block) * CopyList::kUnitsPerBlock + threadIdx.x;
  const uint4* __restrict__ source = static_cast<const uint4*>(copy.source);
  uint4* __restrict__ target = static_cast<uint4*>(copy.target);
#pragma unroll
  for (int offset = 0; offset < CopyList::kUnitsPerBlock; offset += kBlockSize) {
    if (first + offset < copy.bytes / CopyList::kUnitBytes) target[first + offset] = source[first + offset];
  }
  const uint32_t odd = copy.bytes / CopyList::kUnitBytes * CopyList::kUnitBytes + first;
  if (odd < copy.bytes) static_cast<char*>(copy.target)[odd] = static_cast<const char*>(copy.source)[odd];
}

DOPPIO_KERNEL(copy_list, CopyList, copy_listed)
DOPPIO_UNIT_KERNELS(copy, CopyArguments)
DOPPIO_UNIT_KERNELS(gather, GatherArguments)

}  // namespace doppio::cuda
