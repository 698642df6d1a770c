// An expert's product with a block of 64 of its tokens, for prompts. Each of a block's warps has two row
// tiles, which are a gated pair if there are gates, so it reads an activation once for two instructions:
//
//                    depth ->                      tokens
//   warp 0   [ tile | tile | ... ]  x  [ 128 x 64 ]       A stage of shared memory holds one depth tile of
//            [ tile | tile | ... ]     [   ...    ]       the activations, and of every warp's weights.
//   ...
#if __CUDA_ARCH__ >= 800

#include "barriers.cuh"
#include "bit_op.cuh"
#include "expert_results.cuh"
#include "indexing.cuh"
#include "overlap.cuh"
#include "tensor_cores.cuh"

namespace doppio::cuda {

class ExpertBlock {
 public:
  __device__ explicit ExpertBlock(const ProductArguments& arguments) : arguments_(arguments) {}

  __device__ __forceinline__ void run() {
    admit_next_kernel();
    await_earlier_kernels();
    uint32_t group = blockIdx.x;
    const int first_tile = peel(group, arguments_.block_tiles) * kBlockTiles + warp_ * 2;
    const int expert = arguments_.groups.experts[group];
    if (!arguments_.groups.takes(expert)) return;
    first_token_ = group * kBlockTokens;
    tokens_ = arguments_.groups.sizes[group];

    // A warp past the last tile repeats it, and writes nothing.
    const Stack& stack = arguments_.stack;
    const int last_pair = (stack.tile_count - 1) / 2 * 2;
    const int expert_row = expert * arguments_.groups.expert_rows;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const Origin origin(stack, min(min(first_tile, last_pair) + side, stack.tile_count - 1));
      weights_[side] = tile_at(stack.matrices[origin.matrix], expert_row + origin.first_row, 0);
    }
    with_tile_of(stack.matrices[0].format, [&](auto empty) { multiply<decltype(empty)>(); });
    if (stack.is_gated) return finish<true>(expert, first_tile, 0);
    finish<false>(expert, first_tile, 0);
    finish<false>(expert, first_tile + 1, 1);
  }

 private:
  static constexpr int kTokenTiles = kBlockTokens / kFewTokens;
  static constexpr int kQuad = 4;  // Words that are copied at once.

  __device__ uint32_t* stage_at(int stage) const {
    extern __shared__ uint4 shared[];
    return reinterpret_cast<uint32_t*>(shared) + stage * arguments_.rings[0].stage_words;
  }

  __device__ void request(int depth_tile, int stage) const {
    const PackedMatrix& matrix = arguments_.stack.matrices[0];
    if (depth_tile < matrix.depth_tiles) {
      uint32_t* target = stage_at(stage);
      const uint16_t* halves = arguments_.rounded.halves +
                               static_cast<int64_t>(first_token_) * arguments_.input.padded_depth +
                               depth_tile * kBlockTokens * kTileDepth;
#pragma unroll
      for (int word = 0; word < kActivationWords; word += kBlockThreads * kQuad)
        copy_chunk(target + word + threadIdx.x * kQuad, halves + 2 * (word + threadIdx.x * kQuad));
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        uint32_t* tile = target + kActivationWords + (warp_ * 2 + side) * matrix.tile_words;
        for (int word = lane_ * kQuad; word < matrix.tile_words; word += kWarpSize * kQuad)
          copy_chunk(tile + word, weights_[side] + depth_tile * matrix.tile_words + word);
      }
    }
    asm volatile("cp.async.commit_group;");
  }

  template <typename Tile>
  __device__ __forceinline__ void multiply() {
    if constexpr (Tile::kIsScaledLate) return;  // The host does not choose this kernel for them.
    const PackedMatrix& matrix = arguments_.stack.matrices[0];
    const Codebook book(matrix);
    request(0, 0);
#pragma unroll 1
    for (int depth_tile = 0; depth_tile < matrix.depth_tiles; ++depth_tile) {
      asm volatile("cp.async.wait_group 0;" ::: "memory");
      __syncthreads();
      request(depth_tile + 1, (depth_tile + 1) % 2);

      const uint32_t* stage = stage_at(depth_tile % 2);
      Tile tiles[2];
#pragma unroll
      for (int side = 0; side < 2; ++side)
        tiles[side].template load<false>(stage + kActivationWords + (warp_ * 2 + side) * matrix.tile_words,
                                         book);
#pragma unroll
      for (int part = 0; part < Tile::kParts; ++part) {
        uint32_t left[2][2][4];
        tiles[0].decode(part, book, left[0]);
        tiles[1].decode(part, book, left[1]);
        const uint4* activations =
            reinterpret_cast<const uint4*>(stage) + part * kBlockTokens * kRunsPerRow + lane_;
#pragma unroll
        for (int first = 0; first < kTokenTiles; first += 2) {
          if (first == 0 || first * kFewTokens < tokens_) add_products(first, left, activations);
        }
      }
    }
  }

  // For two tiles of tokens. More would not fit in the registers.
  __device__ __forceinline__ void add_products(int first, const uint32_t (&left)[2][2][4],
                                               const uint4* activations) {
    const uint4 right[2] = {activations[first * kWarpSize], activations[(first + 1) * kWarpSize]};
#pragma unroll
    for (int index = 0; index < 4; ++index)
      multiply_add<__half>(sums_[index % 2][first + index / 2], left[index % 2][0], right[index / 2].x,
                           right[index / 2].y);
#pragma unroll
    for (int index = 0; index < 4; ++index)
      multiply_add<__half>(sums_[index % 2][first + index / 2], left[index % 2][1], right[index / 2].z,
                           right[index / 2].w);
  }

  template <bool kIsGated>
  __device__ __forceinline__ void finish(int expert, int tile, int side) const {
    const Stack& stack = arguments_.stack;
    const ExpertGroups& groups = arguments_.groups;
    if (tile >= stack.tile_count) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int column = tile / (kIsGated ? 2 : 1) * kTileRows + half * 8 + lane_ / 4;
      if (column >= arguments_.ending.columns) continue;
      const auto factor_of = [&](int matrix) {
        return stack.matrices[matrix].row_factors[expert * groups.expert_rows + column] *
               stack.matrices[matrix].scale;
      };
      const float2 factors = {factor_of(0), factor_of(kIsGated)};
      const ExpertColumn first(arguments_, expert, 0, column);
      const ExpertColumn second(arguments_, expert, kIsGated, column);
      Vector<float, 2 * kTokenTiles> values;
      Vector<float, 2 * kTokenTiles> others;
#pragma unroll
      for (int index = 0; index < 2 * kTokenTiles; ++index) {
        const float factor = arguments_.rounded.factors[first_token_ + token_of(index)];
        values.at[index] =
            first.first(groups, sums_[side][index / 2][half * 2 + index % 2] * factors.x * factor);
        others.at[index] =
            second.second(groups, sums_[1][index / 2][half * 2 + index % 2] * factors.y * factor);
      }
      activate(values, arguments_.ending.activation);
      float* output =
          static_cast<float*>(arguments_.ending.output) + first_token_ * arguments_.ending.columns + column;
#pragma unroll
      for (int index = 0; index < 2 * kTokenTiles; ++index) {
        float value = values.at[index];
        if (arguments_.ending.is_squared) value *= value;
        if (token_of(index) < tokens_)
          output[token_of(index) * arguments_.ending.columns] = kIsGated ? value * others.at[index] : value;
      }
    }
  }

  __device__ int token_of(int index) const { return index / 2 * kFewTokens + lane_ % 4 * 2 + index % 2; }

  const ProductArguments& arguments_;
  const int lane_ = threadIdx.x % kWarpSize;
  const int warp_ = threadIdx.x / kWarpSize;
  int first_token_;
  int tokens_;
  const uint32_t* weights_[2];
  float sums_[2][kTokenTiles][4] = {};
};

// A call would copy the arguments to local memory.
__device__ __forceinline__ void multiply_expert_block(const ProductArguments& arguments) {
  ExpertBlock(arguments).run();
}

DOPPIO_BOUNDED_KERNEL(multiply_expert_blocks, ProductArguments, kBlockThreads, 2, multiply_expert_block)

}  // namespace doppio::cuda

#endif
