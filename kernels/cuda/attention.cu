// softmax(scale query key^T + mask) value, without ever storing the scores (FlashAttention). A block takes
// some queries of one head and walks over the keys in tiles. kDepth is the real depth, rounded up.
#include "attention_tiles.cuh"
#include "overlap.cuh"
#include "tensor_cores.cuh"

namespace doppio::cuda {

// In float, on the ordinary cores. A warp has 4 queries and a tile has 32 keys:
//
//   scores:  lane = key,   summing over the depth
//   output:  lane = depth, summing over the keys, whose weights pass through shared memory
template <int kDepth>
__device__ inline void attend_floats(const AttentionArguments& arguments) {
  constexpr int kKeys = kWarpSize;
  constexpr int kRows = kQueriesPerFloatBlock / kAttentionWarps;
  constexpr int kColumns = kDepth / kWarpSize;
  using Tile = Staging<float, kKeys, kDepth>;
  constexpr int kPitch = Tile::kPitch;
  __shared__ __align__(16) float queries[kQueriesPerFloatBlock * kPitch];
  __shared__ __align__(16) float keys[kKeys * kPitch];
  __shared__ __align__(16) float values[kKeys * kPitch];
  __shared__ Vector<float, kRows> weights[kAttentionWarps][kKeys];

  await_earlier_kernels();
  admit_next_kernel();
  const Head head(arguments);
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  const int block_query = head.query_block * kQueriesPerFloatBlock;
  const int first_query = block_query + warp * kRows;

  Prefetch<Tile> next;
  next.fetch(arguments, head, 0);
  Staging<float, kQueriesPerFloatBlock, kDepth> own_queries;
  own_queries.fetch(arguments.query, head, arguments.query_strides, block_query, arguments.queries,
                    arguments.depth);
  own_queries.commit(queries);

  RunningSoftmax<kWarpSize> softmax[kRows];
  float sums[kRows][kColumns] = {};
  for (int first_key = 0; first_key < arguments.keys; first_key += kKeys) {
    next.exchange(keys, values, arguments, head, first_key + kKeys);

    float masks[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      masks[row] = mask_at<float>(arguments, head, first_query + row, first_key + lane);
    }

    float products[kRows] = {};
#pragma unroll 8
    for (int column = 0; column < kDepth; column += kVectorWidth) {
      const auto key = load<float, kVectorWidth>(keys, lane * kPitch + column);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const auto query = load<float, kVectorWidth>(queries, (warp * kRows + row) * kPitch + column);
#pragma unroll
        for (int part = 0; part < kVectorWidth; ++part) products[row] += query.at[part] * key.at[part];
      }
    }

    Vector<float, kRows> own_weights;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float score = products[row] * arguments.scale + masks[row];
      const float factor = softmax[row].advance(score);
      own_weights.at[row] = softmax[row].weigh(score);
#pragma unroll
      for (int column = 0; column < kColumns; ++column) sums[row][column] *= factor;
    }
    weights[warp][lane] = own_weights;
    __syncwarp();

#pragma unroll 8
    for (int key = 0; key < kKeys; ++key) {
      const auto weight = weights[warp][key];
      const auto value = load<float, kColumns>(values, key * kPitch + lane * kColumns);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
#pragma unroll
        for (int column = 0; column < kColumns; ++column)
          sums[row][column] += weight.at[row] * value.at[column];
      }
    }
  }

#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    softmax[row].finish();
    if (first_query + row >= arguments.queries || lane * kColumns >= arguments.value_depth) continue;
    Vector<float, kColumns> result;
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      result.at[column] = softmax[row].normalize(sums[row][column], arguments.zero_nan);
    }
    store<float>(arguments.output, head.offset(arguments.output_strides, first_query + row) + lane * kColumns,
                 result);
  }
}

// In 16 bits, on the tensor cores. A warp has 16 queries, in registers, and a tile has 64 keys. The scores
// come out of one product in the layout that the next takes its left operand in, so they stay in registers.
template <typename T, int kDepth>
struct HalfAttention {
  static constexpr int kKeys = 64;
  static constexpr int kSide = 8;          // Of the instructions' smallest matrix.
  static constexpr int kStep = 2 * kSide;  // What one instruction sums over.
  static constexpr int kRowLanes = 4;      // Threads that share a row.
  using Tile = Staging<T, kKeys, kDepth>;
  using Scores = float[kKeys / kSide][4];

  const AttentionArguments& arguments;
  const Head head{arguments};
  const int lane = threadIdx.x % kWarpSize;
  const int own_query =
      head.query_block * kQueriesPerHalfBlock + threadIdx.x / kWarpSize * kStep + lane / kRowLanes;
  const int own_column = lane % kRowLanes * 2;

  uint32_t queries[kDepth / kStep][4] = {};
  float sums[kDepth / kSide][4] = {};
  RunningSoftmax<kRowLanes> softmax[2] = {};  // Of rows own_query and own_query + 8.

  __device__ void load_queries() {
#pragma unroll
    for (int step = 0; step < kDepth / kStep; ++step) {
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        const int query = own_query + part % 2 * kSide;
        const int column = step * kStep + part / 2 * kSide + own_column;
        if (query >= arguments.queries || column >= arguments.depth) continue;
        const T* source =
            static_cast<const T*>(arguments.query) + head.offset(arguments.query_strides, query);
        queries[step][part] = *reinterpret_cast<const uint32_t*>(source + column);
      }
    }
  }

  template <typename Mask>
  __device__ void load_masks(Scores& masks, int first_key) const {
#pragma unroll
    for (int group = 0; group < kKeys / kSide; ++group) {
#pragma unroll
      for (int part = 0; part < 4; ++part) {
        const int key = first_key + group * kSide + own_column + part % 2;
        masks[group][part] = mask_at<Mask>(arguments, head, own_query + part / 2 * kSide, key);
      }
    }
  }

  // Adds the scaled products to `scores`, which holds the mask.
  __device__ void score(Scores& scores, const T* keys) const {
#pragma unroll
    for (int group = 0; group < kKeys / kSide; ++group) {
      float products[4] = {};
#pragma unroll
      for (int step = 0; step < kDepth / kStep; step += 2) {
        uint32_t key[4];
        const int row = group * kSide + lane % kSide;
        load_matrices<false>(key, keys + row * Tile::kPitch + step * kStep + lane / kSide * kSide);
        multiply_add<T>(products, queries[step], key[0], key[1]);
        multiply_add<T>(products, queries[step + 1], key[2], key[3]);
      }
#pragma unroll
      for (int part = 0; part < 4; ++part) scores[group][part] += products[part] * arguments.scale;
    }
  }

  // Turns scores into weights.
  __device__ void weigh(Scores& scores) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float peak = -INFINITY;
#pragma unroll
      for (auto& group : scores) peak = fmaxf(peak, fmaxf(group[2 * row], group[2 * row + 1]));
      const float factor = softmax[row].advance(peak);
#pragma unroll
      for (int part = 2 * row; part < 2 * row + 2; ++part) {
#pragma unroll
        for (auto& group : scores) group[part] = softmax[row].weigh(group[part]);
#pragma unroll
        for (auto& group : sums) group[part] *= factor;
      }
    }
  }

  __device__ void accumulate(const Scores& weights, const T* values) {
#pragma unroll
    for (int step = 0; step < kKeys / kStep; ++step) {
      const auto& low = weights[2 * step];
      const auto& high = weights[2 * step + 1];
      const uint32_t left[4] = {pack_pair<T>(low[0], low[1]), pack_pair<T>(low[2], low[3]),
                                pack_pair<T>(high[0], high[1]), pack_pair<T>(high[2], high[3])};
#pragma unroll
      for (int group = 0; group < kDepth / kSide; group += 2) {
        uint32_t value[4];
        const int row = step * kStep + lane % kStep;
        load_matrices<true>(value, values + row * Tile::kPitch + (group + lane / kStep) * kSide);
        multiply_add<T>(sums[group], left, value[0], value[1]);
        multiply_add<T>(sums[group + 1], left, value[2], value[3]);
      }
    }
  }

  __device__ void store_output() {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      softmax[row].finish();
      const int query = own_query + row * kSide;
#pragma unroll
      for (int group = 0; group < kDepth / kSide; ++group) {
        if (query >= arguments.queries || group * kSide >= arguments.value_depth) continue;
        const Vector<float, 2> pair = {
            {softmax[row].normalize(sums[group][2 * row], arguments.zero_nan),
             softmax[row].normalize(sums[group][2 * row + 1], arguments.zero_nan)}};
        store<T>(arguments.output, head.offset(arguments.output_strides, query) + group * kSide + own_column,
                 pair);
      }
    }
  }

  __device__ void run() {
    __shared__ uint4 storage[2][kKeys * Tile::kPitch / Tile::kChunk];
    T* keys = reinterpret_cast<T*>(storage[0]);
    T* values = reinterpret_cast<T*>(storage[1]);

    Prefetch<Tile> next;
    next.fetch(arguments, head, 0);
    load_queries();

    for (int first_key = 0; first_key < arguments.keys; first_key += kKeys) {
      Scores scores;
      if (arguments.mask_type == Type::kFloat32) {
        load_masks<float>(scores, first_key);
      } else {
        load_masks<T>(scores, first_key);
      }

      next.exchange(keys, values, arguments, head, first_key + kKeys);

      score(scores, keys);
      weigh(scores);
      accumulate(scores, values);
    }
    store_output();
  }
};

template <typename T, int kDepth>
__device__ inline void attend_halves(const AttentionArguments& arguments) {
  await_earlier_kernels();
  admit_next_kernel();
  HalfAttention<T, kDepth>{arguments}.run();
}

DOPPIO_KERNEL(attention_f32_32, AttentionArguments, attend_floats<32>)
DOPPIO_KERNEL(attention_f32_64, AttentionArguments, attend_floats<64>)
DOPPIO_KERNEL(attention_f32_128, AttentionArguments, attend_floats<128>)

// Where one of these is absent, the operator is expanded into matrix products.
#if __CUDA_ARCH__ >= 750
DOPPIO_KERNEL(attention_f16_32, AttentionArguments, attend_halves<__half, 32>)
DOPPIO_KERNEL(attention_f16_64, AttentionArguments, attend_halves<__half, 64>)
DOPPIO_KERNEL(attention_f16_128, AttentionArguments, attend_halves<__half, 128>)
#endif
#if __CUDA_ARCH__ >= 800
DOPPIO_KERNEL(attention_bf16_32, AttentionArguments, attend_halves<__nv_bfloat16, 32>)
DOPPIO_KERNEL(attention_bf16_64, AttentionArguments, attend_halves<__nv_bfloat16, 64>)
DOPPIO_KERNEL(attention_bf16_128, AttentionArguments, attend_halves<__nv_bfloat16, 128>)
#endif

}  // namespace doppio::cuda
