// One token's products and attention, for all the layers, in one kernel. Each multiprocessor has one block. A
// phase's results reach the next through a mailbox. Weights depend on no phase, so they keep coming in during
// those waits, and during attention.
//
// It needs the copy engine and more shared memory than consumer cards have, and is tuned for Hopper alone. A
// spilled register slows it by a twentieth, since each wait for the other blocks empties the L1 cache: check
// `nvcc -Xptxas -v` after a change.
#if __CUDA_ARCH__ == 900

#include "attention_phase.cuh"
#include "product_phase.cuh"

namespace doppio::cuda {

// A phase in shared memory. A warp copies it well ahead of its use.
class StagedPhase {
 public:
  // A lane's part. Past the last phase, it is that one's again.
  __device__ static uint4 fetch(const PersistentArguments& arguments, int index) {
    const Phase* phase = arguments.phases + min(index, arguments.count - 1);
    return reinterpret_cast<const uint4*>(phase)[min(threadIdx.x % kWarpSize, kUnits - 1)];
  }

  __device__ void put(uint4 unit) {
    __syncwarp();
    if (threadIdx.x % kWarpSize < kUnits) units_[threadIdx.x % kWarpSize] = unit;
    __syncwarp();
  }

  __device__ const Phase& get() const { return reinterpret_cast<const Phase&>(units_); }

 private:
  static constexpr int kUnits = sizeof(Phase) / sizeof(uint4);
  static_assert(kUnits <= kWarpSize);

  uint4 units_[kUnits];
};

// And this block's share of it.
struct PreparedPhase : StagedPhase {
  ProductShare product;
  AttentionShare attention;
};

// The one that runs, and the next two.
constexpr int kPreparedPhases = 3;

template <int kDepth>
__device__ __forceinline__ void attend(const PreparedPhase& prepared, uint8_t* work) {
  const Phase& phase = prepared.get();
  phase.attention.cache_type == Type::kInt8
      ? AttentionPhase<kDepth, true>(phase, prepared.attention).run(work)
      : AttentionPhase<kDepth, false>(phase, prepared.attention).run(work);
}

__device__ __forceinline__ void work_on_phases(const PersistentArguments& arguments,
                                               const PreparedPhase* prepared, const WeightQueue& queue,
                                               uint8_t* ring) {
  uint8_t* work = ring + arguments.ring_bytes;
  Multiplier multiplier(queue, ring, arguments.ring_bytes);
  GateOpen::meet();
#pragma unroll 1
  for (int index = 0; index < arguments.count; ++index) {
    const PreparedPhase& own = prepared[index % kPreparedPhases];
    if (own.get().attention_blocks == 0) {
      multiplier.run(own.get(), own.product, work);
    } else {
      own.get().attention.depth == 64 ? attend<64>(own, work) : attend<128>(own, work);
    }
    PhaseEnd::pass(index % 2);
  }
}

// A mailbox was cleared long ago, and may have left the L2 cache. The blocks share the work.
__device__ inline void prefetch_shared_floats(const float* first, int count) {
  constexpr int kLineFloats = 32;
  const int offset = (threadIdx.x % kWarpSize * gridDim.x + blockIdx.x) * kLineFloats;
  if (first != nullptr && offset < count) prefetch(first + offset);
}

__device__ inline void prepare(const PersistentArguments& arguments, PreparedPhase& prepared) {
  const Phase& phase = prepared.get();
  if (phase.attention_blocks == 0) {
    prefetch_shared_floats(phase.mailbox, phase.product.ending.columns);
    prefetch_shared_floats(phase.product.input.norm, phase.product.input.depth);
    prepared.product.prepare(phase.product, arguments.blocks);
  } else {
    prefetch_shared_floats(phase.mailbox, phase.attention.heads * phase.attention.depth);
    prepared.attention.prepare(phase.attention, phase.attention_blocks);
  }
}

__device__ inline void await_end_of(const PersistentArguments& arguments, int phase) {
  for (int seen = -1; phase >= 0 && threadIdx.x % kWarpSize == 0 && seen + 1 < static_cast<int>(gridDim.x);)
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];"
                 : "=r"(seen)
                 : "l"(arguments.arrivals + phase)
                 : "memory");
  __syncwarp();
}

// Opens each phase's gate when all blocks have ended what it must wait for, and then prepares a later one.
__device__ inline void keep_gate(const PersistentArguments& arguments, PreparedPhase* prepared) {
  constexpr int kLead = kPreparedPhases - 1;
  uint4 next = StagedPhase::fetch(arguments, 0);
#pragma unroll 1
  for (int index = -kLead; index < arguments.count; ++index) {
    if (index >= 0) {
      await_end_of(arguments, index - (prepared[index % kPreparedPhases].get().follows ? 2 : 1));
      GateOpen::meet();
    }
    PreparedPhase& later = prepared[(index + kLead) % kPreparedPhases];
    later.put(next);
    next = StagedPhase::fetch(arguments, index + kLead + 1);
    if (index + kLead < arguments.count) prepare(arguments, later);
    // The workers start once the first phases are prepared.
    if (index == -1) GateOpen::meet();
  }
}

// This has a warp of its own, because a release takes microseconds.
__device__ inline void report_ends(const PersistentArguments& arguments) {
#pragma unroll 1
  for (int index = 0; index < arguments.count; ++index) {
    PhaseEnd::meet(index % 2);
    if (threadIdx.x % kWarpSize == 0 && index + 1 < arguments.count)
      asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(arguments.arrivals + index) : "memory");
    __syncwarp();
  }
}

template <typename Visit>
__device__ __forceinline__ void for_all_pieces(const PersistentArguments& arguments, Visit visit) {
  __shared__ StagedPhase staged;  // For each kind of visit.
  staged.put(StagedPhase::fetch(arguments, 0));
#pragma unroll 1
  for (int index = 0; index < arguments.count; ++index) {
    const uint4 next = StagedPhase::fetch(arguments, index + 1);
    if (staged.get().attention_blocks == 0) for_each_piece(staged.get().product, arguments.blocks, visit);
    staged.put(next);
  }
}

__device__ __forceinline__ void run_roles(const PersistentArguments& arguments) {
  extern __shared__ uint4 ring[];
  __shared__ WeightQueue queue;
  __shared__ PreparedPhase prepared[kPreparedPhases];
  queue.prepare();
  TokenDigits::prepare();
  __syncthreads();
  switch (static_cast<int>(threadIdx.x / kWarpSize) - kWorkerWarps) {
    case 0:
      return for_all_pieces(arguments, WeightRequests(arguments, queue, ring));
    case 1:
      return keep_gate(arguments, prepared);
    case 2:
      return report_ends(arguments);
    case 3:
      return for_all_pieces(arguments, WeightPrefetches(arguments, queue));
    default:
      return work_on_phases(arguments, prepared, queue, reinterpret_cast<uint8_t*>(ring));
  }
}

DOPPIO_BOUNDED_KERNEL(run_phases, PersistentArguments, kPersistentThreads, 1, run_roles)

}  // namespace doppio::cuda

#endif
