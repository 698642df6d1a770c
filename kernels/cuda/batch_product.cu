// Products of packed weights with a batch of tokens. A warp decodes a row tile in its registers, for the left
// operand, and all of a block's warps read the same activations from shared memory:
//
//                    depth ->                      tokens
//   warp 0   [ tile | tile | ... ]  x  [ 128 x kTokens ]
//   warp 1   [ tile | tile | ... ]     [      ...      ]
//
// On Hopper four warps multiply together, while the others decode. Where that leaves too few blocks, a
// cluster of them splits the depth, and each adds up a share of the results from the others' shared memory.
#if __CUDA_ARCH__ >= 890

#include <cuda_fp8.h>

#include "adaptive_bit_op.cuh"
#include "batch_feed.cuh"
#include "fused_ops.cuh"
#include "indexing.cuh"
#include "overlap.cuh"
#include "warpgroups.cuh"

namespace doppio::cuda {

// From float16's range, which round_token() fills, to E4M3's.
constexpr float kFloat8Gain = 0x1p-7F;

// Lane 8 c + q has the qth quad of run c. A part of a line has a word from each of the four runs.
struct LineWriter {
  const BatchRows& rows;
  uint8_t* first_tile;
  int token;  // In its group.

  __device__ void operator()(int column, int further, const Quad& values) const {
    uint8_t* tile = first_tile + (column + further) / kTileDepth * rows.tile_bytes();
    const int run = threadIdx.x % kWarpSize / 8;
    const int quad = threadIdx.x % 8;
    const float* x = values.at;
    if (rows.is_float8) {
      const __nv_fp8x4_e4m3 codes(
          float4{x[0] * kFloat8Gain, x[2] * kFloat8Gain, x[1] * kFloat8Gain, x[3] * kFloat8Gain});
      *reinterpret_cast<uint32_t*>(tile + swizzled(token, quad) + run * 4) = codes.__x;
      return;
    }
    // Two runs trade a pair each, so that a lane stores eight bytes at once.
    const uint32_t first = pack_pair<__half>(x[0], x[1]);
    const uint32_t second = pack_pair<__half>(x[2], x[3]);
    const uint32_t traded = __shfl_xor_sync(kWholeWarp, run % 2 == 0 ? second : first, 8);
    uint8_t* line = tile + quad / kStepsInLine * rows.group * kLineBytes;
    *reinterpret_cast<uint2*>(line + swizzled(token, quad % kStepsInLine * 2 + run % 2) + run / 2 * 8) =
        run % 2 == 0 ? uint2{first, traded} : uint2{traded, second};
  }
};

// A block for each token. What pads the last group is never written: it only reaches results that are not
// stored.
template <bool kIsUsual>
__device__ inline void round_batch_rows(const RoundBatchArguments& arguments) {
  const auto& [input, rounded] = arguments;
  const int token = blockIdx.x;
  const int64_t first_tile = token / rounded.group * (input.padded_depth / kTileDepth);
  const LineWriter writer = {rounded, rounded.lines + first_tile * rounded.tile_bytes(),
                             token % rounded.group};
  admit_next_kernel();
  prefetch_norm(input);
  await_earlier_kernels();
  const float factor = kIsUsual          ? round_token<true, true>(input, token, writer)
                       : is_plain(input) ? round_token<true>(input, token, writer)
                                         : round_token<false>(input, token, writer);
  if (threadIdx.x == 0) rounded.factors[token] = rounded.is_float8 ? factor / kFloat8Gain : factor;
}

template <int kTokens, bool kIsFloat8>
class BatchProduct {
 public:
  __device__ explicit BatchProduct(const BatchArguments& arguments) : arguments_(arguments) {
    uint32_t block = blockIdx.x;
    split_ = peel(block, arguments.splits);
    token_group_ = peel(block, arguments.token_groups);
    first_band_ = block * (warps_ / kWarpsInGroup);
  }

  __device__ __forceinline__ void run() {
    extern __shared__ __align__(kStageAlignment) uint8_t stages[];
    admit_next_kernel();
    // A warp past the last band or tile repeats it, and nothing reads its sums.
    const Origin origin(arguments_.stack, min(first_band_ + warp_ / kWarpsInGroup, arguments_.bands - 1),
                        kBandRows);
    const PackedMatrix& matrix = arguments_.stack.matrices[origin.matrix];
    const int row =
        min(origin.first_row + warp_ % kWarpsInGroup * kTileRows, (matrix.rows - 1) / kTileRows * kTileRows);
    BatchFeed feed(arguments_, choose_stretch(matrix, row), stages);
    const float* row_factors = matrix.row_factors + row + lane_ / 4;
    prefetch(row_factors);
    await_earlier_kernels();

    feed.start();
    prepare_ending(origin.first_column + row - origin.first_row);
    if constexpr (kIsFloat8) {
      while (feed.await()) multiply_bytes(feed);
    } else {
      with_tile_of(matrix.format, [&](auto empty) {
#pragma unroll 1
        while (feed.await()) multiply_halves<decltype(empty)>(matrix, feed);
      });
    }

    const float scale = matrix.scale * (kIsFloat8 ? kFloat8CodeUnit : 1);
    const float2 factors = {row_factors[0] * scale, row_factors[8] * scale};
    __syncthreads();
    auto* sums = reinterpret_cast<float*>(stages);
    publish(factors, sums);
    meet_splits();
    arguments_.is_ragged ? conclude<1, 1>(sums) : conclude<kVectorWidth, 4>(sums);
    // A block's shared memory goes when it ends.
    if (arguments_.splits.value > 1) meet_splits();
  }

 private:
  static constexpr int kOctets = kTokens / 8;
  static constexpr int kActivationBytes = kTokens * kTileDepth * (kIsFloat8 ? 1 : 2);

  __device__ Stretch choose_stretch(const PackedMatrix& matrix, int row) const {
    const int begin = matrix.depth_tiles * split_ / arguments_.splits.value;
    const int end = matrix.depth_tiles * (split_ + 1) / arguments_.splits.value;
    return {
        reinterpret_cast<const uint8_t*>(tile_at(matrix, row, begin)),
        arguments_.rounded.lines + (int64_t{token_group_} * matrix.depth_tiles + begin) * kActivationBytes,
        matrix.planes * matrix.tile_words * 4,
        kActivationBytes,
        end - begin,
        kActivationBytes + warp_ * arguments_.slot_bytes};
  }

  // The right operands of two steps of a line, for eight tokens.
  __device__ void load_activations(uint32_t (&right)[4], const uint8_t* line, int octet, int step) const {
    load_matrices<false>(right, line + swizzled(lane_ % 8, 2 * step + lane_ / 8) + octet * 8 * kLineBytes);
  }

  template <typename Tile>
  __device__ __forceinline__ void multiply_halves(const PackedMatrix& matrix, BatchFeed& feed) {
    constexpr int kSteps = 2 * kStepsInLine;
    const uint8_t* lines = feed.activations();
    Vector<__half2, 4> weights[2][kRunsPerRow];
    add_planes<Tile, false>(feed.weights(), matrix, weights);
    uint32_t left[kSteps][4];
#pragma unroll
    for (int index = 0; index < 4 * kSteps; ++index)
      left[index / 4][index % 4] = same_bits<uint32_t>(weights[index % 2][index / 8].at[index % 8 / 2]);

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    const auto right = SharedMatrix::of_swizzled(shared_address(lines));
    begin_products(sums_, left);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      multiply_group(sums_, left[step],
                     right + (step / kStepsInLine * kTokens * kLineBytes + step % kStepsInLine * kStepBytes));
    }
    commit_products();
    feed.release_weights();
    await_products(sums_, left);
#else
#pragma unroll
    for (int step = 0; step < kSteps; step += 2) {
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        uint32_t right[4];
        load_activations(right, lines + step / kStepsInLine * kTokens * kLineBytes, octet,
                         step % kStepsInLine);
        multiply_add<__half>(sums_[octet], left[step], right[0], right[1]);
        multiply_add<__half>(sums_[octet], left[step + 1], right[2], right[3]);
      }
    }
    feed.release_weights();
#endif
    feed.advance();
  }

  // The codes are the left operand as they are. Each tile's sums are scaled and added in float32, apart from
  // the tensor cores, whose own sums of such products are narrower.
  __device__ __forceinline__ void multiply_bytes(BatchFeed& feed) {
    const uint32_t* tile = feed.weights();
    const uint8_t* line = feed.activations();
    constexpr TileFormat kFormat{8 | TileFormat::kFloatCodes};
    constexpr int kAtOnce = 8;  // As many as the registers hold twice.
    uint32_t left[kStepsInLine][4];
    uint32_t words[4 * kStepsInLine];
#pragma unroll
    for (int word = 0; word < 4 * kStepsInLine; word += 4)
      load_words<false>(words + word, tile + kFormat.low_word(lane_, word));
#pragma unroll
    for (int index = 0; index < 4 * kStepsInLine; ++index)
      left[index / 4][index % 4] = words[index % 2 * 8 + index / 2];
    const uint32_t scale_bits = tile[kFormat.scale_word(lane_ / kRunsPerRow)];
    const float2 scales = __half22float2(same_bits<__half2>(scale_bits));

#pragma unroll
    for (int first = 0; first < kOctets; first += kAtOnce) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
      float own[kAtOnce][4];
      const auto right = SharedMatrix::of_swizzled(shared_address(line)) + first * 8 * kLineBytes;
      begin_products(own, left);
#pragma unroll
      for (int step = 0; step < kStepsInLine; ++step)
        multiply_group_float8(own, left[step], right + step * kStepBytes, step > 0);
      commit_products();
      if (first == 0) feed.release_weights();
      await_products(own, left);
#else
      float own[kAtOnce][4] = {};
#pragma unroll
      for (int index = 0; index < 2 * kAtOnce; ++index) {
        const int step = index / kAtOnce * 2;
        uint32_t right[4];
        load_activations(right, line, first + index % kAtOnce, step);
        multiply_add_float8(own[index % kAtOnce], left[step], right[0], right[1]);
        multiply_add_float8(own[index % kAtOnce], left[step + 1], right[2], right[3]);
      }
      if (first == 0) feed.release_weights();
#endif
#pragma unroll
      for (int index = 0; index < 4 * kAtOnce; ++index)
        sums_[first + index / 4][index % 4] +=
            own[index / 4][index % 4] * (index % 4 < 2 ? scales.x : scales.y);
    }
    feed.advance();
  }

  __device__ static float* token_factors() {
    __shared__ float factors[kTokens];
    return factors;
  }

  // A warp asks for the residuals of its own rows, from `column` on.
  __device__ void prepare_ending(int column) const {
    const int first_token = token_group_ * kTokens;
    const int count = min(kTokens, arguments_.tokens - first_token);
    if (threadIdx.x < count)
      token_factors()[threadIdx.x] = arguments_.rounded.factors[first_token + threadIdx.x];
    if (arguments_.ending.residual == nullptr || split_ != 0) return;
    for (int token = lane_; token < count; token += kWarpSize) {
      prefetch(static_cast<const float*>(arguments_.ending.residual) +
               (first_token + token) * arguments_.ending.columns + column);
    }
  }

  __device__ int pitch() const { return warps_ * kTileRows + kSumsPadding; }

  // As [token, row].
  __device__ void publish(float2 factors, float* sums) const {
    float* own = sums + lane_ % 4 * 2 * pitch() + warp_ * kTileRows + lane_ / 4;
#pragma unroll
    for (int index = 0; index < 4 * kOctets; ++index) {
      own[(index / 4 * 8 + index % 2) * pitch() + index % 4 / 2 * 8] =
          sums_[index / 4][index % 4] * (index % 4 < 2 ? factors.x : factors.y);
    }
  }

  __device__ void meet_splits() const {
#if __CUDA_ARCH__ >= 900
    if (arguments_.splits.value > 1) {
      asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
      return;
    }
#endif
    __syncthreads();
  }

  // Over the splits, in their order.
  template <int kWidth, int kCount>
  __device__ void add_up(Vector<float, kWidth> (&totals)[kCount], const float* sums,
                         const int (&tokens)[kCount]) const {
#pragma unroll
    for (int index = 0; index < kCount; ++index)
      totals[index] = arguments_.splits.value == 1 ? load<float, kWidth>(sums, tokens[index] * pitch())
                                                   : Vector<float, kWidth>{};
#if __CUDA_ARCH__ >= 900
    if (arguments_.splits.value == 1) return;
#pragma unroll 2
    for (int split = 0; split < arguments_.splits.value; ++split) {
      const void* theirs = __cluster_map_shared_rank(sums, split);
#pragma unroll
      for (int index = 0; index < kCount; ++index) {
        const auto part = load<float, kWidth>(theirs, tokens[index] * pitch());
#pragma unroll
        for (int lane = 0; lane < kWidth; ++lane) totals[index].at[lane] += part.at[lane];
      }
    }
#endif
  }

  // A thread finishes kWidth columns of every so many tokens, kCount of those at a time.
  template <int kWidth, int kCount>
  __device__ __forceinline__ void conclude(const float* sums) const {
    using Values = Vector<float, kWidth>;
    const Stack& stack = arguments_.stack;
    const int band_step = stack.is_gated ? 2 : 1;
    const int threads_in_token = warps_ * kTileRows / kWidth / band_step;
    const int position = threadIdx.x % threads_in_token * kWidth;
    const int band = position / kBandRows * band_step;
    const int row = position % kBandRows;
    if (first_band_ + band >= arguments_.bands) return;
    const Origin origin(stack, first_band_ + band, kBandRows);
    if (origin.first_row + row >= stack.matrices[origin.matrix].rows) return;

    const int first_token = token_group_ * kTokens;
    const int count = min(kTokens, arguments_.tokens - first_token);
    const int block_stride = kWarpSize / kTileRows * kWidth * band_step;
    const int stride = block_stride * arguments_.splits.value;
#pragma unroll 1
    for (int token = split_ * block_stride + threadIdx.x / threads_in_token; token < count;
         token += kCount * stride) {
      int tokens[kCount];
      Result<kWidth> results[kCount];
      float factors[kCount];
#pragma unroll
      for (int index = 0; index < kCount; ++index) {
        tokens[index] = token + index * stride < count ? token + index * stride : token;
        results[index].prepare(arguments_.ending, first_token + tokens[index], origin.first_column + row);
        factors[index] = token_factors()[tokens[index]];
      }
      Values firsts[kCount];
      Values seconds[kCount] = {};
      add_up(firsts, sums + band * kBandRows + row, tokens);
      if (stack.is_gated) add_up(seconds, sums + (band + 1) * kBandRows + row, tokens);
#pragma unroll
      for (int index = 0; index < kCount; ++index) {
        if (token + index * stride >= count) break;
        transform(firsts[index], [&](float sum) { return sum * factors[index]; });
        transform(seconds[index], [&](float sum) { return stack.is_gated ? sum * factors[index] : 1; });
        results[index].write(arguments_.ending, firsts[index], seconds[index]);
      }
    }
  }

  const BatchArguments& arguments_;
  const int lane_ = threadIdx.x % kWarpSize;
  // The shuffle tells the compiler that what follows from this is the same for a whole warp.
  const int warp_ = __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0);
  const int warps_ = blockDim.x / kWarpSize;
  int split_;
  int token_group_;
  int first_band_;
  float sums_[kOctets][4] = {};
};

// A call would copy the arguments to local memory.
template <int kTokens, bool kIsFloat8>
__device__ __forceinline__ void multiply_batch(const BatchArguments& arguments) {
  BatchProduct<kTokens, kIsFloat8>(arguments).run();
}

#define DOPPIO_BATCH_KERNELS(type, is_float8)                                            \
  DOPPIO_BOUNDED_KERNEL(multiply_batch_##type##_64, BatchArguments, kProductThreads, 1,  \
                        multiply_batch<64, is_float8>)                                   \
  DOPPIO_BOUNDED_KERNEL(multiply_batch_##type##_128, BatchArguments, kProductThreads, 1, \
                        multiply_batch<128, is_float8>)

DOPPIO_BOUNDED_KERNEL(round_batch, RoundBatchArguments, kProductThreads, 1, round_batch_rows<false>)
DOPPIO_BOUNDED_KERNEL(round_usual_batch, RoundBatchArguments, kProductThreads, 2, round_batch_rows<true>)
// Without clusters there are too few blocks, and product.cuh does better in float16.
#if __CUDA_ARCH__ >= 900
DOPPIO_BATCH_KERNELS(f16, false)
#endif
#ifdef DOPPIO_HAS_FLOAT8_PRODUCTS
DOPPIO_BATCH_KERNELS(f8, true)
#endif

}  // namespace doppio::cuda

#endif
