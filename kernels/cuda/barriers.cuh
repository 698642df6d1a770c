// Copies to shared memory that run while a thread goes on and, from sm_90, the barriers that they report to.
#pragma once

#include "numbers.cuh"

namespace doppio::cuda {

__device__ inline uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Sixteen bytes; zeros, unless `is_there`. From sm_80 on it only starts the copy.
__device__ inline void copy_chunk(void* shared, const void* source, bool is_there = true) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(source),
               "r"(is_there ? 16 : 0)
               : "memory");
#else
  *static_cast<uint4*>(shared) = is_there ? *static_cast<const uint4*>(source) : uint4{};
#endif
}

#if __CUDA_ARCH__ >= 900

// A copy to shared::cluster might be to another block. On sm_120 that makes it a call into the driver, which
// then sets gigabytes aside. shared::cta needs PTX 8.6, which came with CUDA 12.8, as sm_120 did.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define DOPPIO_BULK_DESTINATION "shared::cta"
#else
#define DOPPIO_BULK_DESTINATION "shared::cluster"
#endif

// Shows the copy engine and warpgroups' instructions those writes to shared memory that this thread can see.
// It waits for the thread's own loads too.
__device__ inline void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// What is read only once is the first to leave the L2 cache.
__device__ inline uint64_t cache_policy(bool is_read_once) {
  uint64_t first;
  uint64_t normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(normal));
  return is_read_once ? first : normal;
}

struct Barrier {
  uint32_t address;

  __device__ Barrier operator[](int index) const { return {address + index * uint32_t{sizeof(uint64_t)}}; }

  __device__ void prepare(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  __device__ void arrive_alone() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  // Once for a whole warp.
  __device__ void arrive() const {
    __syncwarp();
    if (threadIdx.x % kWarpSize == 0) arrive_alone();
  }

  // Phases alternate between 0 and 1.
  __device__ void await(uint32_t phase) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address),
        "r"(phase)
        : "memory");
  }

  // One arrival for a whole warp, which counts once the bytes are there.
  __device__ void copy(uint32_t target, const void* source, int bytes, uint64_t policy) const {
    asm volatile(
        "{ .reg .pred one;\n"
        "elect.sync _|one, 0xffffffff;\n"
        "@one mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;\n"
        "@one cp.async.bulk." DOPPIO_BULK_DESTINATION
        ".global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4; }" ::"r"(target),
        "l"(source), "r"(bytes), "r"(address), "l"(policy)
        : "memory");
  }
};

#endif

}  // namespace doppio::cuda
