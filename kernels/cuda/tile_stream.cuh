// A warp's stretch of tiles, on its way in from memory.
#pragma once

#include "barriers.cuh"
#include "bit_op.cuh"

namespace doppio::cuda {

#if __CUDA_ARCH__ >= 900

// The copy engine keeps a ring of stages full in shared memory. It starts before the earlier kernel has
// ended, and so keeps memory busy while this one waits for its activations.
class TileStream {
 public:
  __device__ TileStream(const uint32_t* tiles, int words, const Ring& ring, uint32_t* slots, bool is_early)
      : source_(tiles), unrequested_(words), unread_(words), ring_(ring), slots_(slots) {
    __shared__ uint64_t barriers[kProductWarps][kMostStages];
    barriers_ = {__shfl_sync(kWholeWarp, shared_address(barriers[threadIdx.x / kWarpSize]), 0)};
#pragma unroll
    for (int stage = 0; stage < kMostStages && threadIdx.x % kWarpSize == 0; ++stage)
      barriers_[stage].prepare(1);
    publish_shared();
    __syncwarp();
#pragma unroll
    for (int stage = 0; stage < kMostStages; ++stage) {
      if (stage >= ring_.stages || unrequested_ <= 0) break;
      // One stage of every warp is enough to keep memory busy. More would only queue, ahead of the running
      // kernel.
      if (is_early && stage > 0) barriers_[stage - 1].await(0);
      request(stage);
    }
  }

  template <typename Tile, typename Visit>
  __device__ void for_each(int tile_words, const Codebook& book, Visit visit) {
    int stage = 0;
    uint32_t phase = 0;
#pragma unroll 1
    for (; unread_ > 0; unread_ -= ring_.stage_words) {
      barriers_[stage].await(phase);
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
  __device__ void request(int stage) {
    if (unrequested_ > 0) {
      barriers_[stage].copy(shared_address(slots_ + stage * ring_.stage_words), source_,
                            min(unrequested_, ring_.stage_words) * 4, cache_policy(true));
    }
    source_ += ring_.stage_words;
    unrequested_ -= ring_.stage_words;
  }

  const uint32_t* source_;
  int unrequested_;
  int unread_;
  const Ring ring_;
  const uint32_t* slots_;
  Barrier barriers_;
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
