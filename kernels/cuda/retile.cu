// Turns weights that were streamed from the host into tiles of float16, which every product can read.
//
// A block takes a row tile, and reads it twice: for each row's peak, and then to write it. Neighbouring
// threads have neighbouring rows, since those share a panel's cache lines.
#include "bit_op.cuh"
#include "fused_ops.cuh"
#include "panels.h"

namespace doppio::cuda {

__device__ __forceinline__ void retile(const RetileArguments& arguments) {
  constexpr int kRunsAtOnce = kRetileThreads / kTileRows;
  constexpr int kRunWords = kRunLength / 2;
  __shared__ int peaks[kTileRows];
  const int own = threadIdx.x % kTileRows;
  const int tile = arguments.first_tile + blockIdx.x;
  const int row = tile % arguments.matrix_tiles * kTileRows + own;
  const bool exists = row < arguments.rows;
  const int panel = tile / arguments.matrix_tiles * arguments.matrix_panels + row / arguments.panels.width;
  const PanelRow source(arguments.panels, panel - arguments.first_panel, row % arguments.panels.width);
  const int runs = arguments.depth_tiles * kRunsPerRow;
  if (threadIdx.x < kTileRows) peaks[own] = 0;
  __syncthreads();

  float gain = 0;
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    float peak = 0;
#pragma unroll 1
    for (int run = threadIdx.x / kTileRows; run < runs; run += kRunsAtOnce) {
      PanelRow::Run weights;
      source.read(exists ? run : runs, weights);
      if (pass == 0) {
#pragma unroll
        for (const float weight : weights) peak = fmaxf(peak, isfinite(weight) ? fabsf(weight) : 0);
        continue;
      }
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
    if (pass > 0) break;
    atomicMax(&peaks[own], __float_as_int(peak));
    __syncthreads();
    gain = gain_for(__int_as_float(peaks[own]));
  }
  if (threadIdx.x < kTileRows) arguments.row_factors[blockIdx.x * kTileRows + own] = 1 / gain;
}

DOPPIO_BOUNDED_KERNEL(retile_panels, RetileArguments, kRetileThreads, 2, retile)

}  // namespace doppio::cuda
