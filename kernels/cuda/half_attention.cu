// Attention in 16 bits, on the tensor cores; attention.cu has the method. A warp keeps kTiles x 16 queries in
// registers, and the block copies the next tile of keys and values to shared memory while it uses this one.
// The scores come out of one product in the layout that the next takes its left operand in, so they stay in
// registers too. With two tiles of queries, each read of shared memory feeds twice the products; with one,
// there are twice the blocks.
#include "attention_tiles.cuh"
#include "barriers.cuh"
#include "overlap.cuh"
#include "tensor_cores.cuh"

namespace doppio::cuda {

__device__ inline void await_chunks() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

template <typename T, int kDepth, int kTiles>
struct HalfAttention {
  static constexpr int kKeys = kDepth > 64 ? 32 : 64;  // Two of each tile then fit 48 KB.
  static constexpr int kSide = 8;                      // Of the instructions' smallest matrix.
  static constexpr int kStep = 2 * kSide;              // What one instruction sums over.
  static constexpr int kRowLanes = 4;                  // Threads that share a row.
  static constexpr int kGroups = kKeys / kSide;
  static constexpr int kRows = 2 * kTiles;  // A thread's are own_query, own_query + 8 and so on.
  // One chunk of padding puts the same column of eight neighbouring rows in different banks.
  static constexpr int kPitch = kDepth + kSide;
  using Tile = T[kKeys * kPitch];
  using Scores = float[kTiles][kGroups][4];

  const AttentionArguments& arguments;
  const Head head{arguments};
  const int lane = threadIdx.x % kWarpSize;
  const int warp_query = (head.query_block * kAttentionWarps + threadIdx.x / kWarpSize) * kTiles * kStep;
  const int own_query = warp_query + lane / kRowLanes;
  const int own_column = lane % kRowLanes * 2;

  // With nothing to add to the scores, they are scaled along with the base of their exponential.
  const bool scales_late = arguments.mask == nullptr && arguments.scale > 0;
  const float sharpness = scales_late ? arguments.scale * kLog2OfE : kLog2OfE;

  uint32_t queries[kTiles][kDepth / kStep][4] = {};
  float sums[kTiles][kDepth / kSide][4] = {};
  RunningSoftmax<kRowLanes> softmax[kRows] = {};

  __device__ void fetch(Tile& tile, const void* tensor, const HeadStrides& strides, int first,
                        int depth) const {
    constexpr int kChunksPerRow = kDepth / kSide;
    const int column = threadIdx.x % kChunksPerRow * kSide;
#pragma unroll
    for (int step = 0; step < kKeys * kChunksPerRow / kAttentionThreads; ++step) {
      const int row = (step * kAttentionThreads + threadIdx.x) / kChunksPerRow;
      const bool is_there = first + row < arguments.keys && column < depth;
      copy_chunk(tile + row * kPitch + column,
                 static_cast<const T*>(tensor) + (is_there ? head.offset(strides, first + row) + column : 0),
                 is_there);
    }
  }

  __device__ void fetch(Tile (&tiles)[2], int first) const {
    fetch(tiles[0], arguments.key, arguments.key_strides, first, arguments.depth);
    fetch(tiles[1], arguments.value, arguments.value_strides, first, arguments.value_depth);
  }

  __device__ void load_queries() {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int query = own_query + row * kSide;
#pragma unroll
      for (int group = 0; group < kDepth / kSide; ++group) {
        if (query >= arguments.queries || group * kSide >= arguments.depth) continue;
        const T* source =
            static_cast<const T*>(arguments.query) + head.offset(arguments.query_strides, query);
        queries[row / 2][group / 2][group % 2 * 2 + row % 2] =
            *reinterpret_cast<const uint32_t*>(source + group * kSide + own_column);
      }
    }
  }

  __device__ void score(Scores& scores, const Tile& keys, int live_keys) const {
#pragma unroll
    for (int step = 0; step < kDepth / kStep; step += 2) {
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        if (group * kSide >= live_keys) break;
        uint32_t key[4];
        load_matrices<false>(
            key, keys + (group * kSide + lane % kSide) * kPitch + step * kStep + lane / kSide * kSide);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          multiply_add<T>(scores[tile][group], queries[tile][step], key[0], key[1]);
          multiply_add<T>(scores[tile][group], queries[tile][step + 1], key[2], key[3]);
        }
      }
    }
  }

  // Calls change(score, row, key in the tile) for each of the thread's scores.
  template <typename Change>
  __device__ void for_scores(Scores& scores, Change change) const {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
#pragma unroll
      for (int key = 0; key < 2 * kGroups; ++key) {
        change(scores[row / 2][key / 2][row % 2 * 2 + key % 2], row, key / 2 * kSide + key % 2);
      }
    }
  }

  template <typename Mask, bool kIsWhole>
  __device__ void add_masks(Scores& scores, int first_key, int live_keys) const {
    const Mask* rows[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int query = min(own_query + row * kSide, arguments.queries - 1);
      rows[row] = static_cast<const Mask*>(arguments.mask) + head.offset(arguments.mask_strides, query) +
                  (first_key + own_column) * arguments.mask_key_stride;
    }
    const auto add = [&](int stride) {
      for_scores(scores, [&](float& score, int row, int key) {
        if (kIsWhole || own_column + key < live_keys)
          score = score * arguments.scale + static_cast<float>(rows[row][key * stride]);
      });
    };
    // With a constant stride, the addresses need no arithmetic.
    arguments.mask_key_stride == 1 ? add(1) : add(0);
  }

  // Turns scores into weights.
  __device__ void weigh(Scores& scores) {
    float peaks[kRows];
#pragma unroll
    for (float& peak : peaks) peak = -INFINITY;
    for_scores(scores, [&](float& score, int row, int) { peaks[row] = fmaxf(peaks[row], score); });
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float factor = softmax[row].advance(peaks[row], sharpness);
#pragma unroll
      for (auto& group : sums[row / 2]) {
        group[row % 2 * 2] *= factor;
        group[row % 2 * 2 + 1] *= factor;
      }
    }
    for_scores(scores, [&](float& score, int row, int) { score = softmax[row].weigh(score, sharpness); });
  }

  __device__ void accumulate(const Scores& weights, const Tile& values, int live_keys) {
#pragma unroll
    for (int step = 0; step < kKeys / kStep; ++step) {
      if (step * kStep >= live_keys) break;
      uint32_t left[kTiles][4];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
        for (int part = 0; part < 4; ++part) {
          const auto& group = weights[tile][2 * step + part / 2];
          left[tile][part] = pack_pair<T>(group[part % 2 * 2], group[part % 2 * 2 + 1]);
        }
      }
#pragma unroll
      for (int group = 0; group < kDepth / kSide; group += 2) {
        uint32_t value[4];
        load_matrices<true>(value,
                            values + (step * kStep + lane % kStep) * kPitch + (group + lane / kStep) * kSide);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          multiply_add<T>(sums[tile][group], left[tile], value[0], value[1]);
          multiply_add<T>(sums[tile][group + 1], left[tile], value[2], value[3]);
        }
      }
    }
  }

  // Whether this lane's share of a tile's keys has any mask to add.
  __device__ bool has_masks(int first_key) const {
    if (arguments.summary == nullptr) return arguments.mask != nullptr;
    const float* columns = arguments.summary + head.offset(arguments.summary_strides, 0);
    bool has_any = false;
#pragma unroll
    for (int key = 0; key < kKeys; key += kWarpSize) {
      has_any |= columns[min(first_key + key + lane, arguments.keys - 1) * arguments.mask_key_stride] != 0;
    }
    return has_any;
  }

  template <bool kIsWhole>
  __device__ void attend(const Tile (&tiles)[2], int first_key) {
    const bool is_masked = has_masks(first_key);
    const int live_keys = kIsWhole ? kKeys : arguments.keys - first_key;
    Scores scores = {};
    score(scores, tiles[0], live_keys);
    if (!__any_sync(kWholeWarp, is_masked)) {
      if (!scales_late) for_scores(scores, [&](float& score, int, int) { score *= arguments.scale; });
    } else if (arguments.mask_type == Type::kFloat32) {
      add_masks<float, kIsWhole>(scores, first_key, live_keys);
    } else {
      add_masks<T, kIsWhole>(scores, first_key, live_keys);
    }
    if (!kIsWhole) {
      for_scores(scores, [&](float& score, int, int key) {
        score = own_column + key < live_keys ? score : -INFINITY;
      });
    }
    weigh(scores);
    accumulate(scores, tiles[1], live_keys);
  }

  __device__ void store_output() {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      softmax[row].finish();
      const int query = own_query + row * kSide;
#pragma unroll
      for (int group = 0; group < kDepth / kSide; ++group) {
        if (query >= arguments.queries || group * kSide >= arguments.value_depth) continue;
        const float* sum = sums[row / 2][group] + row % 2 * 2;
        const Vector<float, 2> pair = {{softmax[row].normalize(sum[0], arguments.zero_nan),
                                        softmax[row].normalize(sum[1], arguments.zero_nan)}};
        store<T>(arguments.output, head.offset(arguments.output_strides, query) + group * kSide + own_column,
                 pair);
      }
    }
  }

  __device__ void run() {
    __shared__ uint4 storage[2][2 * sizeof(Tile) / sizeof(uint4)];
    const auto tiles_for = [&](int first_key) -> Tile(&)[2] {
      return *reinterpret_cast<Tile(*)[2]>(storage[first_key / kKeys % 2]);
    };
    fetch(tiles_for(0), 0);
    load_queries();

    const bool has_queries = warp_query < arguments.queries;
    int first_key = 0;
    for (; first_key + kKeys <= arguments.keys; first_key += kKeys) {
      await_chunks();
      if (first_key + kKeys < arguments.keys) fetch(tiles_for(first_key + kKeys), first_key + kKeys);
      if (has_queries) attend<true>(tiles_for(first_key), first_key);
    }
    if (first_key < arguments.keys) {
      await_chunks();
      if (has_queries) attend<false>(tiles_for(first_key), first_key);
    }
    store_output();
  }
};

template <typename T, int kDepth, int kTiles>
__device__ inline void attend_halves(const AttentionArguments& arguments) {
  await_earlier_kernels();
  admit_next_kernel();
  HalfAttention<T, kDepth, kTiles>{arguments}.run();
}

#define DOPPIO_ATTENTION_KERNELS(type, T)                                                  \
  DOPPIO_BOUNDED_KERNEL(attention_##type##_32, AttentionArguments, kAttentionThreads, 4,   \
                        attend_halves<T, 32, 1>)                                           \
  DOPPIO_BOUNDED_KERNEL(attention_##type##_64, AttentionArguments, kAttentionThreads, 4,   \
                        attend_halves<T, 64, 1>)                                           \
  DOPPIO_BOUNDED_KERNEL(attention_##type##_64x2, AttentionArguments, kAttentionThreads, 2, \
                        attend_halves<T, 64, 2>)                                           \
  DOPPIO_BOUNDED_KERNEL(attention_##type##_128, AttentionArguments, kAttentionThreads, 3,  \
                        attend_halves<T, 128, 1>)

// Where one of these is absent, the operator is expanded into matrix products.
#if __CUDA_ARCH__ >= 750
DOPPIO_ATTENTION_KERNELS(f16, __half)
#endif
#if __CUDA_ARCH__ >= 800
DOPPIO_ATTENTION_KERNELS(bf16, __nv_bfloat16)
#endif

}  // namespace doppio::cuda
