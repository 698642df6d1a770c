// Products with packed weights, of four bits or any other width, on the tensor cores. The weights are the
// left operand, 16 rows at a time, and the tokens the right, 8 at a time. A block takes some row tiles over
// their whole depth, so its results need nothing from another block:
//
//                 depth ->
//   row tile 0    [ warp 0 | warp 2 | warp 4 | ... ]     Each warp streams one stretch of memory, and decodes
//   row tile 1    [ warp 1 | warp 3 | warp 5 | ... ]     it in its registers. The sums meet in shared memory.
//
// With one token a kernel lasts a few microseconds, so all that can be is done before the wait for the last.
#pragma once

#include "adaptive_bit_op.cuh"
#include "expert_results.cuh"
#include "fused_ops.cuh"
#include "indexing.cuh"
#include "overlap.cuh"

namespace doppio::cuda {

// If it is grouped, each group of tokens has its own expert's matrices.
template <int kTokens, bool kIsGrouped = false>
class Product {
 public:
  __device__ explicit Product(const ProductArguments& arguments) : arguments_(arguments) {
    uint32_t block = blockIdx.x;
    if (kIsGrouped || kTokens == kManyTokens) first_token_ = peel(block, arguments.token_groups) * kTokens;
    first_tile_ = block * arguments.block_tiles.value;
    tiles_ = min(static_cast<int>(arguments.block_tiles.value), arguments.stack.tile_count - first_tile_);
  }

  __device__ void run() {
    extern __shared__ uint4 shared[];
    auto* partials = reinterpret_cast<float*>(shared);
    auto* halves = reinterpret_cast<uint16_t*>(partials + kProductWarps * group() * kTileRows);
    auto* rings = reinterpret_cast<uint32_t*>(halves + (kTokens == 1 ? arguments_.input.padded_depth : 0));

    admit_next_kernel();
    int expert_row = 0;
    if constexpr (kIsGrouped) {
      await_earlier_kernels();
      expert_ = arguments_.groups.experts[first_token_ / kTokens];
      if (!arguments_.groups.takes(expert_)) return;
      expert_row = expert_ * arguments_.groups.expert_rows;
    }
    uint32_t split = warp_;
    const int tile = peel(split, arguments_.block_tiles);
    const bool has_work = tile < tiles_ && split < arguments_.splits.value;
    const Origin origin(arguments_.stack, has_work ? first_tile_ + tile : 0);
    const PackedMatrix& matrix = arguments_.stack.matrices[origin.matrix];
    const int begin = has_work ? start_of(split) : 0;
    const int end = has_work ? start_of(split + 1) : 0;
    TileStream stream(tile_at(matrix, expert_row + origin.first_row, begin),
                      (end - begin) * matrix.planes * matrix.tile_words, arguments_.rings[origin.matrix],
                      rings + warp_ * arguments_.ring_words, arguments_.is_early);
    const float* row_factors = matrix.row_factors + expert_row + origin.first_row + lane_ / 4;
    const float2 factors = {row_factors[0], row_factors[8]};
    if (kTokens == 1) prefetch_norm(arguments_.input);
    choose_results();
    await_earlier_kernels();

    prepare_result();
    const uint4* activations = find_activations(halves) + begin * kRunsPerRow * chunk_stride();
    if (has_work) {
      Sums<kTokenTiles> sums = {};
      with_tile_of(matrix.format, [&](auto empty) {
        multiply_planes<decltype(empty), kTokenTiles>(stream, matrix, activations, chunk_stride(), sums);
      });
      publish(sums, {factors.x * matrix.scale, factors.y * matrix.scale}, partials);
    }
    __syncthreads();
    conclude(partials);
  }

 private:
  static constexpr int kTokenTiles = (kTokens + kFewTokens - 1) / kFewTokens;

  __device__ int group() const { return kTokens == kFewTokens ? arguments_.rounded.group : kTokens; }
  __device__ int chunk_stride() const { return group() * kRunsPerRow; }

  // A split's first depth tile.
  __device__ int start_of(uint32_t split) const {
    uint32_t start = arguments_.input.padded_depth / kTileDepth * split;
    peel(start, arguments_.splits);
    return start;
  }

  // A thread finishes one column, of every so many tokens.
  __device__ void choose_results() {
    const Stack& stack = arguments_.stack;
    const int position = threadIdx.x & ((1 << arguments_.width_bits) - 1);
    result_tile_ = position / kTileRows * (stack.is_gated ? 2 : 1);
    result_token_ = threadIdx.x >> arguments_.width_bits;
    const Origin origin(stack, first_tile_ + result_tile_);
    column_ = origin.first_column + position % kTileRows;
    const bool exists =
        result_tile_ < tiles_ && origin.first_row + position % kTileRows < stack.matrices[origin.matrix].rows;
    result_tokens_ = exists ? min(group(), arguments_.input.tokens - first_token_) : 0;
  }

  __device__ void prepare_result() {
    if (result_token_ >= result_tokens_) return;
    result_.prepare(arguments_.ending, first_token_ + result_token_, column_);
    if constexpr (kIsGrouped) {
      expert_columns_[0] = {arguments_, expert_, 0, column_};
      if (arguments_.stack.is_gated) expert_columns_[1] = {arguments_, expert_, 1, column_};
    }
    if (kTokens > 1) token_factor_ = arguments_.rounded.factors[first_token_ + result_token_];
  }

  // This lane's part of the first chunk. A lane past the last token of a small group repeats that token.
  __device__ const uint4* find_activations(uint16_t* shared_halves) {
    const InputRows& input = arguments_.input;
    const int own = min(lane_ / 4, group() - 1) * 4 + lane_ % 4;
    if constexpr (kTokens == 1) {
      const int row = kIsGrouped ? first_token_ / arguments_.groups.sharing : 0;
      token_factor_ = round_token<true, true>(input, row, ChunkWriter{shared_halves, kChunkLength});
      __syncthreads();
      return reinterpret_cast<const uint4*>(shared_halves) + own;
    } else {
      const int64_t start = static_cast<int64_t>(first_token_) * input.padded_depth;
      return reinterpret_cast<const uint4*>(arguments_.rounded.halves + start) + own;
    }
  }

  __device__ void publish(const Sums<kTokenTiles>& sums, float2 factors, float* partials) const {
#pragma unroll
    for (int index = 0; index < kTokenTiles * 4; ++index) {
      const int token = index / 4 * kFewTokens + lane_ % 4 * 2 + index % 2;
      const int side = index % 4 / 2;
      if (token >= group()) continue;
      partials[(warp_ * group() + token) * kTileRows + side * 8 + lane_ / 4] =
          sums[index / 4][index % 4] * (side == 0 ? factors.x : factors.y);
    }
  }

  __device__ float total(const float* partials, int tile) const {
    const float* first = partials + (tile * group() + result_token_) * kTileRows + threadIdx.x % kTileRows;
    const int stride = arguments_.block_tiles.value * group() * kTileRows;
    float sum = 0;
#pragma unroll 8
    for (int split = 0; split < arguments_.splits.value; ++split, first += stride) sum += *first;
    return sum * token_factor_;
  }

  __device__ void conclude(const float* partials) {
#pragma unroll 1
    while (result_token_ < result_tokens_) {
      const bool is_gated = arguments_.stack.is_gated;
      float first = total(partials, result_tile_);
      float second = is_gated ? total(partials, result_tile_ + 1) : 1;
      if (kIsGrouped) first = expert_columns_[0].first(arguments_.groups, first);
      if (kIsGrouped && is_gated) second = expert_columns_[1].second(arguments_.groups, second);
      result_.write(arguments_.ending, {first}, {second});
      if (kTokens == 1) return;
      result_token_ += kProductThreads >> arguments_.width_bits;
      prepare_result();
    }
  }

  const ProductArguments& arguments_;
  const int lane_ = threadIdx.x % kWarpSize;
  // The shuffle tells the compiler that what follows from this is the same for a whole warp.
  const int warp_ = __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0);
  int first_token_ = 0;
  int first_tile_;
  int tiles_;

  int result_tile_;  // Within the block.
  int result_token_;
  int result_tokens_;
  int column_;
  Result<1> result_;
  int expert_ = 0;
  ExpertColumn expert_columns_[2];
  float token_factor_ = 0;
};

}  // namespace doppio::cuda
