// Keeping memory busy between kernels. From sm_90, a kernel that is launched to overlap starts once the one
// before it lets it, and fetches its weights into the L2 cache while that one finishes. Before sm_90 these do
// nothing, and kernels run one after another.
#pragma once

#include <cstdint>

namespace doppio::cuda {

// Until this returns, a kernel must write nothing, and read nothing that another kernel writes.
__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// One thread asks for the whole range. Its address and size are multiples of 16.
__device__ inline void prefetch_range(const void* first, int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(__cvta_generic_to_global(first)),
               "r"(bytes));
#endif
}

__device__ inline void prefetch(const void* address) {
#if __CUDA_ARCH__ >= 900
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
#endif
}

}  // namespace doppio::cuda
