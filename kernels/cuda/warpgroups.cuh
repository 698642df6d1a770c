// Hopper's matrix instructions, which a group of four warps issues together and which run while those go on.
// Each warp has 16 rows, and its registers are laid out as in tensor_cores.cuh. The right operand has a row
// for each column of the result, and is in shared memory.
#pragma once

#include <type_traits>

#include "barriers.cuh"
#include "lines.h"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace doppio::cuda {

constexpr int kGroupThreads = 4 * kWarpSize;

// A block's first two groups take turns at the tensor cores. Left alone, they would multiply at the same
// time, and then both leave those idle.
constexpr int kFirstTurnBarrier = 3;

__device__ inline void await_turn() {
  asm volatile("bar.sync %0, %1;" ::"r"(kFirstTurnBarrier + threadIdx.x / kGroupThreads),
               "n"(2 * kGroupThreads)
               : "memory");
}

__device__ inline void end_turn() {
  asm volatile("bar.arrive %0, %1;" ::"r"(kFirstTurnBarrier + 1 - threadIdx.x / kGroupThreads),
               "n"(2 * kGroupThreads)
               : "memory");
}

__device__ inline void open_turns() {
  if (threadIdx.x >= kGroupThreads) end_turn();
}

// Once both have had as many.
__device__ inline void close_turns() {
  if (threadIdx.x < kGroupThreads) await_turn();
}

// A ring of slots in shared memory, which one group fills and the others empty. Each thread keeps its own
// place.
template <int kSlots>
struct SlotRing {
  uint32_t slots;
  Barrier filled;
  Barrier emptied;
  int slot = 0;
  uint32_t phase = 0;

  // For the whole block.
  __device__ SlotRing(const void* memory, int fillers, int emptiers) : slots(shared_address(memory)) {
    __shared__ uint64_t barriers[2][kSlots];
    filled = {shared_address(barriers[0])};
    emptied = {shared_address(barriers[1])};
    if (threadIdx.x < kSlots) {
      filled[threadIdx.x].prepare(fillers);
      emptied[threadIdx.x].prepare(emptiers);
      publish_shared();
    }
    __syncthreads();
  }

  __device__ void await_filled() const { filled[slot].await(phase); }
  __device__ void await_emptied() const { emptied[slot].await(phase ^ 1); }

  __device__ void advance(int count = 1) {
    phase ^= (slot + count) / kSlots % 2;
    slot = (slot + count) % kSlots;
  }
};

// Where an operand is in shared memory.
struct SharedMatrix {
  uint64_t bits;

  // In lines, as lines.h has them.
  __device__ static SharedMatrix of_swizzled(uint32_t address) {
    return {address >> 4 | uint64_t{8 * kLineBytes >> 4} << 32 | uint64_t{1} << 62};
  }

  // In pieces of 8 rows by 64 bytes, with their 16-byte parts swizzled likewise.
  __device__ static SharedMatrix of_pieces(uint32_t address, uint32_t bytes_to_next_eight) {
    return {address >> 4 | uint64_t{bytes_to_next_eight >> 4} << 32 | uint64_t{2} << 62};
  }

  __device__ SharedMatrix operator+(uint32_t bytes) const { return {bits + (bytes >> 4)}; }
};

// Keeps the compiler from moving the use of these registers past this point.
template <typename T, int kCount>
__device__ inline void pin(T (&registers)[kCount][4]) {
#pragma unroll
  for (int index = 0; index < 4 * kCount; ++index) {
    if constexpr (std::is_same_v<T, float>) {
      asm volatile("" : "+f"(registers[index / 4][index % 4])::"memory");
    } else {
      asm volatile("" : "+r"(registers[index / 4][index % 4])::"memory");
    }
  }
}

// Instructions that use these registers come between the two.
template <typename... Arrays>
__device__ inline void begin_products(Arrays&... arrays) {
  (pin(arrays), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// But for those of the last so many commits.
template <int kLeft = 0, typename... Arrays>
__device__ inline void await_products(Arrays&... arrays) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLeft) : "memory");
  (pin(arrays), ...);
}

#define DOPPIO_SUMS_8(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define DOPPIO_SUMS_32(i) DOPPIO_SUMS_8(i), DOPPIO_SUMS_8(i + 1), DOPPIO_SUMS_8(i + 2), DOPPIO_SUMS_8(i + 3)
#define DOPPIO_SUMS_64(i) DOPPIO_SUMS_32(i), DOPPIO_SUMS_32(i + 4)
#define DOPPIO_SUMS_128(i) DOPPIO_SUMS_64(i), DOPPIO_SUMS_64(i + 8)
#define DOPPIO_NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define DOPPIO_NAMES_64 DOPPIO_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define DOPPIO_NAMES_128                                             \
  DOPPIO_NAMES_64                                                    \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

// `adds` and `rest` name the operands that follow the sums.
#define DOPPIO_GROUP_PRODUCT(columns, kind, adds, rest, ...)                                            \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, " adds                                             \
               ", 0;\n"                                                                                 \
               "wgmma.mma_async.sync.aligned.m64n" #columns kind " {" DOPPIO_NAMES_##columns "}, " rest \
                                                                                             "; }"      \
               : DOPPIO_SUMS_##columns(0)                                                               \
               : __VA_ARGS__)

#define DOPPIO_OPERANDS \
  "r"(int{adds}), "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right.bits)

// sums = left right, plus what they were if it `adds`. The depth is 16 float16 numbers.
template <int kOctets>
__device__ inline void multiply_group(float (&sums)[kOctets][4], const uint32_t (&left)[4],
                                      SharedMatrix right, bool adds = true) {
  if constexpr (kOctets == 8) {
    DOPPIO_GROUP_PRODUCT(64, "k16.f32.f16.f16", "%32", "{%33,%34,%35,%36}, %37, adds, 1, 1, 0",
                         DOPPIO_OPERANDS);
  } else {
    static_assert(kOctets == 16);
    DOPPIO_GROUP_PRODUCT(128, "k16.f32.f16.f16", "%64", "{%65,%66,%67,%68}, %69, adds, 1, 1, 0",
                         DOPPIO_OPERANDS);
  }
}

#define DOPPIO_SHARED_PRODUCT(kind)                                                                      \
  if constexpr (kOctets == 8) {                                                                          \
    DOPPIO_GROUP_PRODUCT(64, kind, "%32", "%33, %34, adds, 1, 1, 0, 0", "r"(int{adds}), "l"(left.bits),  \
                         "l"(right.bits));                                                               \
  } else {                                                                                               \
    static_assert(kOctets == 16);                                                                        \
    DOPPIO_GROUP_PRODUCT(128, kind, "%64", "%65, %66, adds, 1, 1, 0, 0", "r"(int{adds}), "l"(left.bits), \
                         "l"(right.bits));                                                               \
  }

// The same with both operands in shared memory, in either 16-bit type.
template <typename T = __half, int kOctets>
__device__ inline void multiply_group(float (&sums)[kOctets][4], SharedMatrix left, SharedMatrix right,
                                      bool adds) {
  if constexpr (std::is_same_v<T, __half>) {
    DOPPIO_SHARED_PRODUCT("k16.f32.f16.f16")
  } else {
    DOPPIO_SHARED_PRODUCT("k16.f32.bf16.bf16")
  }
}

// The same for 32 numbers in E4M3. These sums keep only about 14 bits.
__device__ inline void multiply_group_float8(float (&sums)[8][4], const uint32_t (&left)[4],
                                             SharedMatrix right, bool adds) {
  DOPPIO_GROUP_PRODUCT(64, "k32.f32.e4m3.e4m3", "%32", "{%33,%34,%35,%36}, %37, adds, 1, 1", DOPPIO_OPERANDS);
}

}  // namespace doppio::cuda

#endif
