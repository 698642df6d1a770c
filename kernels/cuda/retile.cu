// Turns weights that were streamed from the host into tiles of float16, which every product can read.
#include "bit_op.cuh"
#include "fused_ops.cuh"
#include "panels.h"

namespace doppio::cuda {

__device__ inline void find_used(const UsedExpertsArguments& arguments) {
  __shared__ int used[kMostExperts];
  used[threadIdx.x] = 0;
  __syncthreads();
  for (int choice = threadIdx.x; choice < arguments.choices; choice += kMostExperts)
    used[arguments.experts[choice]] = 1;
  __syncthreads();
  if (threadIdx.x < arguments.count)
    arguments.used[threadIdx.x] = arguments.history[threadIdx.x] = used[threadIdx.x];
}

// It reads the host's memory over the bus.
__device__ inline void fetch(const FetchArguments& arguments) {
  const int matrix = blockIdx.x / kBlocksPerFetch;
  const int expert = arguments.first_expert + matrix;
  if (arguments.used[expert] == 0 || arguments.sent.has(expert)) return;
  const auto copy = [&](const uint8_t* target, const uint8_t* source, int64_t panel_bytes) {
    const int64_t count = panel_bytes * arguments.matrix_panels / sizeof(uint2);
    uint2* to = reinterpret_cast<uint2*>(const_cast<uint8_t*>(target)) + matrix * count;
    const uint2* from = reinterpret_cast<const uint2*>(source) + matrix * count;
#pragma unroll 4
    for (int64_t index = blockIdx.x % kBlocksPerFetch * kBlockSize + threadIdx.x; index < count;
         index += kBlocksPerFetch * kBlockSize)
      to[index] = __ldg(from + index);
  };
  const Panels& host = arguments.host;
  for (int stream = 0; stream < arguments.streams; ++stream)
    copy(arguments.ring.codes + stream * arguments.ring.stream_stride,
         host.codes + stream * host.stream_stride, host.stream_bytes);
  copy(arguments.ring.headers, host.headers, host.header_bytes);
}

// A block takes a row tile. Neighbouring threads have neighbouring rows, since those share a panel's cache
// lines.
__device__ __forceinline__ void retile(const RetileArguments& arguments) {
  constexpr int kRunsAtOnce = kRetileThreads / kTileRows;
  constexpr int kRunWords = kRunLength / 2;
  __shared__ int bounds[kTileRows];
  const int own = threadIdx.x % kTileRows;
  const int matrix = (arguments.first_tile + blockIdx.x) / arguments.matrix_tiles;
  if (arguments.used != nullptr && arguments.used[matrix] == 0) return;
  const int row = (arguments.first_tile + blockIdx.x) % arguments.matrix_tiles * kTileRows + own;
  const Panels& panels = arguments.panels;
  const PanelRow source(panels, matrix * arguments.matrix_panels + row / panels.width - arguments.first_panel,
                        row % panels.width);
  const int depth = row < arguments.rows ? panels.depth : 0;

  if (threadIdx.x < kTileRows) bounds[own] = 0;
  __syncthreads();
  const int step = panels.bits == 0 ? 1 : panels.block_size / kRunLength;
  float bound = 0;
  for (int run = threadIdx.x / kTileRows * step; run * kRunLength < depth; run += kRunsAtOnce * step)
    bound = fmaxf(bound, source.bound(run));
  atomicMax(&bounds[own], __float_as_int(bound));
  __syncthreads();
  const float gain = gain_for(__int_as_float(bounds[own]));
  if (threadIdx.x < kTileRows) arguments.row_factors[blockIdx.x * kTileRows + own] = 1 / gain;

  const int runs = arguments.depth_tiles * kRunsPerRow;
#pragma unroll 1
  for (int run = threadIdx.x / kTileRows; run < runs; run += kRunsAtOnce) {
    PanelRow::Run weights;
    source.read(depth > 0 ? run : runs, weights);
    uint32_t* target = arguments.tiles + (int64_t{blockIdx.x} * arguments.depth_tiles + run / kRunsPerRow) *
                                             (kTileRows * kTileDepth / 2);
#pragma unroll
    for (int word = 0; word < kRunWords; word += 4) {
      Vector<__half2, 4> halves;
#pragma unroll
      for (int pair = 0; pair < 4; ++pair)
        halves.at[pair] =
            __floats2half2_rn(weights[2 * (word + pair)] * gain, weights[2 * (word + pair) + 1] * gain);
      const int place =
          TileFormat::low_word(own % 8 * kRunsPerRow + run % kRunsPerRow, own / 8 * kRunWords + word);
      *reinterpret_cast<uint4*>(target + place) = same_bits<uint4>(halves);
    }
  }
}

DOPPIO_BOUNDED_KERNEL(find_used_experts, UsedExpertsArguments, kMostExperts, 1, find_used)
DOPPIO_KERNEL(fetch_experts, FetchArguments, fetch)
DOPPIO_BOUNDED_KERNEL(retile_panels, RetileArguments, kRetileThreads, 3, retile)

}  // namespace doppio::cuda
