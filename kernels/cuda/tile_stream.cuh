// A warp's stretch of tiles, on its way in from memory.
#pragma once

#include "bit_op.cuh"

namespace doppio::cuda {

#if __CUDA_ARCH__ >= 900

// A copy to shared::cluster might be to another block. On sm_120 that makes it a call into the driver, which
// then sets gigabytes aside. shared::cta needs PTX 8.6, which came with CUDA 12.8, as sm_120 did.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define DOPPIO_BULK_DESTINATION "shared::cta"
#else
#define DOPPIO_BULK_DESTINATION "shared::cluster"
#endif

// The copy engine keeps a ring of stages full in shared memory. It starts before the earlier kernel has
// ended, and so keeps memory busy while this one waits for its activations.
class TileStream {
 public:
  __device__ TileStream(const uint32_t* tiles, int words, const Ring& ring, uint32_t* slots, bool is_early)
      : source_(tiles), unrequested_(words), unread_(words), ring_(ring), slots_(slots) {
    __shared__ uint64_t barriers[kProductWarps][kMostStages];
    barriers_ = __shfl_sync(kWholeWarp, shared_address(barriers[threadIdx.x / kWarpSize]), 0);
#pragma unroll
    for (int stage = 0; stage < kMostStages && threadIdx.x % kWarpSize == 0; ++stage) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier(stage)) : "memory");
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
#pragma unroll
    for (int stage = 0; stage < kMostStages; ++stage) {
      if (stage >= ring_.stages || unrequested_ <= 0) break;
      // One stage of every warp is enough to keep memory busy. More would only queue, ahead of the running
      // kernel.
      if (is_early && stage > 0) await(stage - 1, 0);
      request(stage);
    }
  }

  template <typename Tile, typename Visit>
  __device__ void for_each(int tile_words, const Codebook& book, Visit visit) {
    int stage = 0;
    uint32_t phase = 0;
#pragma unroll 1
    for (; unread_ > 0; unread_ -= ring_.stage_words) {
      await(stage, phase);
      const uint32_t* slot = slots_ + stage * ring_.stage_words;
      int words = min(unread_, ring_.stage_words);
#pragma unroll 1
      do {
        Tile tile;
        tile.template load<false>(slot, book);
        visit(tile);
        slot += tile_words;
        words -= tile_words;
      } while (words > 0);
      __syncwarp();
      request(stage);
      if (++stage == ring_.stages) {
        stage = 0;
        phase ^= 1;
      }
    }
  }

 private:
  __device__ static uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }
  __device__ uint32_t barrier(int stage) const { return barriers_ + stage * sizeof(uint64_t); }

  // Weights are read once, so they are the first to leave the L2 cache.
  __device__ void request(int stage) {
    if (unrequested_ > 0) {
      asm volatile(
          "{ .reg .pred one; .reg .b64 policy;\n"
          "elect.sync _|one, 0xffffffff;\n"
          "createpolicy.fractional.L2::evict_first.b64 policy, 1.0;\n"
          "@one mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;\n"
          "@one cp.async.bulk." DOPPIO_BULK_DESTINATION
          ".global.mbarrier::complete_tx::bytes.L2::cache_hint"
          " [%0], [%1], %2, [%3], policy; }" ::"r"(shared_address(slots_ + stage * ring_.stage_words)),
          "l"(source_), "r"(min(unrequested_, ring_.stage_words) * 4), "r"(barrier(stage))
          : "memory");
    }
    source_ += ring_.stage_words;
    unrequested_ -= ring_.stage_words;
  }

  __device__ void await(int stage, uint32_t phase) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(barrier(stage)),
        "r"(phase)
        : "memory");
  }

  const uint32_t* source_;
  int unrequested_;
  int unread_;
  const Ring ring_;
  const uint32_t* slots_;
  uint32_t barriers_;
};

#else

// The next tile waits in registers.
class TileStream {
 public:
  __device__ TileStream(const uint32_t* tiles, int words, const Ring&, uint32_t*, bool)
      : tiles_(tiles), words_(words) {}

  template <typename Tile, typename Visit>
  __device__ void for_each(int tile_words, const Codebook& book, Visit visit) {
    // Two float16 tiles would not fit the registers, and one has enough loads of its own.
    constexpr bool kLoadsAhead = Tile::kBits < kHalfBits;
    Tile next;
    if (kLoadsAhead) next.template load<true>(tiles_, book);
#pragma unroll 1
    while (words_ > 0) {
      if (!kLoadsAhead) next.template load<true>(tiles_, book);
      const Tile tile = next;
      tiles_ += tile_words;
      words_ -= tile_words;
      if (kLoadsAhead && words_ > 0) next.template load<true>(tiles_, book);
      visit(tile);
    }
  }

 private:
  const uint32_t* tiles_;
  int words_;
};

#endif

}  // namespace doppio::cuda
