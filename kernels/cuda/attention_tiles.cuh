// What the attention kernels share: finding a block's head, staging keys and values, and the running softmax.
#pragma once

#include "activation.cuh"
#include "indexing.cuh"

namespace doppio::cuda {

constexpr int kAttentionWarps = kAttentionThreads / kWarpSize;

struct Head {
  int batch;
  int head;
  int query_block;

  __device__ explicit Head(const AttentionArguments& arguments) {
    uint32_t block = blockIdx.x;
    query_block = peel(block, arguments.query_blocks);
    head = peel(block, arguments.heads);
    batch = static_cast<int>(block);
  }

  __device__ int offset(const HeadStrides& strides, int row) const {
    return batch * strides.batch + head * strides.head + row * strides.row;
  }
};

// kRows rows of a head on their way to shared memory. They wait in registers, so that the next tile is
// fetched while this one is used. What lies past the last row, or past the real depth, is zero.
template <typename T, int kRows, int kDepth>
struct Staging {
  static constexpr int kChunk = sizeof(uint4) / sizeof(T);
  static constexpr int kChunksPerRow = kDepth / kChunk;
  static constexpr int kSteps = kRows * kChunksPerRow / kAttentionThreads;
  // One chunk of padding puts the same column of eight neighbouring rows in different banks.
  static constexpr int kPitch = kDepth + kChunk;

  uint4 chunks[kSteps];

  __device__ void fetch(const void* tensor, const Head& head, const HeadStrides& strides, int first, int rows,
                        int depth) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int chunk = step * kAttentionThreads + threadIdx.x;
      const int row = first + chunk / kChunksPerRow;
      const int column = chunk % kChunksPerRow * kChunk;
      chunks[step] = {};
      if (row < rows && column < depth) {
        const T* source = static_cast<const T*>(tensor) + head.offset(strides, row) + column;
        chunks[step] = *reinterpret_cast<const uint4*>(source);
      }
    }
  }

  __device__ void commit(T* tile) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int chunk = step * kAttentionThreads + threadIdx.x;
      T* target = tile + chunk / kChunksPerRow * kPitch + chunk % kChunksPerRow * kChunk;
      *reinterpret_cast<uint4*>(target) = chunks[step];
    }
  }
};

// The next tile of keys and values.
template <typename Tile>
struct Prefetch {
  Tile keys;
  Tile values;

  __device__ void fetch(const AttentionArguments& arguments, const Head& head, int first) {
    keys.fetch(arguments.key, head, arguments.key_strides, first, arguments.keys, arguments.depth);
    values.fetch(arguments.value, head, arguments.value_strides, first, arguments.keys,
                 arguments.value_depth);
  }

  // Puts this tile in shared memory once the block is done with the last, and fetches the one at `first`.
  template <typename T>
  __device__ void exchange(T* shared_keys, T* shared_values, const AttentionArguments& arguments,
                           const Head& head, int first) {
    __syncthreads();
    keys.commit(shared_keys);
    values.commit(shared_values);
    __syncthreads();
    fetch(arguments, head, first);
  }
};

// What is added to a score. Keys past the end get -infinity, and so no weight.
template <typename Mask>
__device__ inline float mask_at(const AttentionArguments& arguments, const Head& head, int query, int key) {
  if (key >= arguments.keys) return -INFINITY;
  if (arguments.mask == nullptr || query >= arguments.queries) return 0;
  const int offset = head.offset(arguments.mask_strides, query) + key * arguments.mask_key_stride;
  return load<Mask, 1>(arguments.mask, offset).at[0];
}

// One query's softmax, a tile of keys at a time. kLanes threads share the row; each sums its own weights.
template <int kLanes>
struct RunningSoftmax {
  float peak = -INFINITY;
  float base = 0;  // What is subtracted from scores: the peak, once there is a finite one.
  float total = 0;

  // Takes this thread's largest score in the tile. Returns the factor that rescales the earlier sums.
  __device__ float advance(float tile_peak, float sharpness = kLog2OfE) {
    const float earlier = peak;
    peak = fmaxf(peak, max_lanes<kLanes>(tile_peak));
    base = peak == -INFINITY ? 0 : peak;
    const float factor = power_of_two((earlier - base) * sharpness);
    total *= factor;
    return factor;
  }

  __device__ float weigh(float score, float sharpness = kLog2OfE) {
    const float weight = power_of_two((score - base) * sharpness);
    total += weight;
    return weight;
  }

  __device__ void finish() { total = sum_lanes<kLanes>(total); }

  // A row that is wholly masked has a total of zero, and gives NaN.
  __device__ float normalize(float sum, bool zero_nan) const {
    return zero_nan && !(total > 0) ? 0 : sum * (1 / total);
  }
};

}  // namespace doppio::cuda
