// softmax(scale query key^T + mask) value, without ever storing the scores (FlashAttention). A block takes
// some queries of one head and walks over the keys in tiles. kDepth is the real depth, rounded up.
// half_attention.cu has the 16-bit types.
#include "attention_tiles.cuh"
#include "overlap.cuh"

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

DOPPIO_KERNEL(attention_f32_32, AttentionArguments, attend_floats<32>)
DOPPIO_KERNEL(attention_f32_64, AttentionArguments, attend_floats<64>)
DOPPIO_KERNEL(attention_f32_128, AttentionArguments, attend_floats<128>)

}  // namespace doppio::cuda
