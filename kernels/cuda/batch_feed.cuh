// Keeps the stages of a batch's product full. Each warp asks for its own weights; the activations are the
// block's.
#pragma once

#include "barriers.cuh"
#include "batch_arguments.h"
#include "numbers.cuh"

namespace doppio::cuda {

// What a warp multiplies.
struct Stretch {
  const uint8_t* weights;
  const uint8_t* activations;
  int weight_bytes;  // Of a depth tile.
  int activation_bytes;
  int tiles;
  int slot;  // Its offset in a stage.
};

class BatchStages {
 public:
  __device__ BatchStages(const BatchArguments& arguments, const Stretch& stretch, uint8_t* stages)
      : arguments_(arguments), stretch_(stretch), stages_(stages) {}

  // These two are of the depth tile that await() has waited for.
  __device__ const uint8_t* activations() const { return stage_at(stage_); }
  __device__ const uint32_t* weights() const {
    return reinterpret_cast<const uint32_t*>(activations() + stretch_.slot);
  }

 protected:
  __device__ uint8_t* stage_at(int stage) const { return stages_ + stage * arguments_.stage_bytes; }

  const BatchArguments& arguments_;
  const Stretch stretch_;
  uint8_t* const stages_;
  int stage_ = 0;
  int tile_ = 0;
};

#if __CUDA_ARCH__ >= 900

// No warp waits for another: the last to leave a stage refills it.
class BatchFeed : public BatchStages {
 public:
  // The first weights come while the kernel before this one still runs.
  __device__ BatchFeed(const BatchArguments& arguments, const Stretch& stretch, uint8_t* stages)
      : BatchStages(arguments, stretch, stages) {
    if (threadIdx.x < kMostBatchStages) {
      filled()[threadIdx.x].prepare(blockDim.x / kWarpSize + 1);
      departures()[threadIdx.x] = 0;
      publish_shared();
    }
    __syncthreads();
    for (int tile = 0; tile < arguments_.stages; ++tile) request_weights(tile, tile);
  }

  __device__ void start() const {
    for (int tile = 0; threadIdx.x < kWarpSize && tile < arguments_.stages; ++tile)
      request_activations(tile, tile);
  }

  // False after the last tile.
  __device__ bool await() const {
    if (tile_ == stretch_.tiles) return false;
    filled()[stage_].await(phase_);
    return true;
  }

  // Once the warp has this tile's weights in its registers.
  __device__ void release_weights() const {
    __syncwarp();
    request_weights(tile_ + arguments_.stages, stage_);
  }

  __device__ void advance() {
    const unsigned others = blockDim.x / kWarpSize - 1;
    __syncwarp();
    const bool is_last = threadIdx.x % kWarpSize == 0 && atomicInc(departures() + stage_, others) == others;
    if (__any_sync(kWholeWarp, is_last)) request_activations(tile_ + arguments_.stages, stage_);
    ++tile_;
    if (++stage_ == arguments_.stages) {
      stage_ = 0;
      phase_ ^= 1;
    }
  }

 private:
  __device__ static Barrier filled() {
    __shared__ uint64_t barriers[kMostBatchStages];
    return {shared_address(barriers)};
  }

  __device__ static unsigned* departures() {
    __shared__ unsigned counts[kMostBatchStages];
    return counts;
  }

  __device__ void request_weights(int tile, int stage) const {
    if (tile >= stretch_.tiles) return;
    filled()[stage].copy(shared_address(stage_at(stage)) + stretch_.slot,
                         stretch_.weights + tile * stretch_.weight_bytes, stretch_.weight_bytes, policy_);
  }

  __device__ void request_activations(int tile, int stage) const {
    if (tile >= stretch_.tiles) return;
    filled()[stage].copy(shared_address(stage_at(stage)),
                         stretch_.activations + tile * stretch_.activation_bytes, stretch_.activation_bytes,
                         cache_policy(false));
  }

  const uint64_t policy_ = __shfl_sync(kWholeWarp, cache_policy(arguments_.token_groups.value == 1), 0);
  uint32_t phase_ = 0;
};

#else

// The threads copy, and the block moves from tile to tile together.
class BatchFeed : public BatchStages {
 public:
  using BatchStages::BatchStages;

  __device__ void start() const {
    for (int tile = 0; tile + 1 < arguments_.stages; ++tile) request(tile, tile);
  }

  __device__ bool await() const {
    if (tile_ == stretch_.tiles) return false;
    if (arguments_.stages > 3) {
      asm volatile("cp.async.wait_group 2;" ::: "memory");
    } else if (arguments_.stages > 2) {
      asm volatile("cp.async.wait_group 1;" ::: "memory");
    } else {
      asm volatile("cp.async.wait_group 0;" ::: "memory");
    }
    __syncthreads();
    request(tile_ + arguments_.stages - 1, (stage_ == 0 ? arguments_.stages : stage_) - 1);
    return true;
  }

  __device__ void release_weights() const {}

  __device__ void advance() {
    ++tile_;
    if (++stage_ == arguments_.stages) stage_ = 0;
  }

 private:
  __device__ static void copy(uint8_t* target, const uint8_t* source, int bytes, int thread, int threads) {
#pragma unroll 1
    for (int offset = thread * sizeof(uint4); offset < bytes; offset += threads * sizeof(uint4))
      copy_chunk(target + offset, source + offset);
  }

  __device__ void request(int tile, int stage) const {
    if (tile < stretch_.tiles) {
      copy(stage_at(stage), stretch_.activations + tile * stretch_.activation_bytes,
           stretch_.activation_bytes, threadIdx.x, blockDim.x);
      copy(stage_at(stage) + stretch_.slot, stretch_.weights + tile * stretch_.weight_bytes,
           stretch_.weight_bytes, threadIdx.x % kWarpSize, kWarpSize);
    }
    asm volatile("cp.async.commit_group;");
  }
};

#endif

}  // namespace doppio::cuda
