// A warp's pass over the tiles of some rows. A matrix may be a sum of planes, which are stored side by side:
// each is multiplied by the same activations, into the same sums, so the weights are read once and in order.
#pragma once

#include "tensor_cores.cuh"
#include "tile_stream.cuh"

namespace doppio::cuda {

// sums[tile] += weights . tokens [8 tile, 8 tile + 8). With one tile of tokens, each instruction would wait
// for the last; so half of them add to a second set of sums.
template <int kTokenTiles>
using Sums = float[kTokenTiles == 1 ? 2 : kTokenTiles][4];

template <int kTokenTiles, typename Tile>
__device__ inline void multiply_tile(const Tile& tile, const Codebook& book, const uint4* activations,
                                     int chunk_stride, Sums<kTokenTiles>& sums) {
#pragma unroll
  for (int part = 0; part < Tile::kParts; ++part) {
    uint32_t left[2][4];
    tile.decode(part, book, left);
#pragma unroll
    for (int token_tile = 0; token_tile < kTokenTiles; ++token_tile) {
      const uint4 right = activations[part * chunk_stride + token_tile * kWarpSize];
      multiply_add<__half>(sums[token_tile], left[0], right.x, right.y);
      multiply_add<__half>(sums[kTokenTiles == 1 ? 1 : token_tile], left[1], right.z, right.w);
    }
  }
}

// The same for a whole stream. `activations` is this lane's part of the first chunk.
template <typename Tile, int kTokenTiles>
__device__ inline void multiply_planes(TileStream& stream, const PackedMatrix& matrix,
                                       const uint4* activations, int chunk_stride, Sums<kTokenTiles>& sums) {
  const Codebook book(matrix);
  const int planes = Tile::kHasPlanes ? matrix.planes : 1;
  int plane = 0;
  stream.for_each<Tile>(matrix.tile_words, book, [&](const Tile& tile) {
    if constexpr (Tile::kIsScaledLate) {
      Sums<kTokenTiles> unscaled = {};
      multiply_tile<kTokenTiles>(tile, book, activations, chunk_stride, unscaled);
      const float2 scales = tile.late_scales();
#pragma unroll
      for (int index = 0; index < sizeof unscaled / sizeof(float); ++index) {
        sums[index / 4][index % 4] += unscaled[index / 4][index % 4] * (index % 4 < 2 ? scales.x : scales.y);
      }
    } else {
      multiply_tile<kTokenTiles>(tile, book, activations, chunk_stride, sums);
    }
    if (++plane == planes) {
      plane = 0;
      activations += Tile::kParts * chunk_stride;
    }
  });
#pragma unroll
  for (int index = 0; kTokenTiles == 1 && index < 4; ++index) sums[0][index] += sums[1][index];
}

// The weights of one tile: the sum of its planes, as [row, part] runs of eight.
template <typename Tile, bool kIsGlobal>
__device__ inline void add_planes(const uint32_t* tiles, const PackedMatrix& matrix,
                                  Vector<__half2, 4> (&weights)[2][Tile::kParts]) {
  const Codebook book(matrix);
  const int planes = Tile::kHasPlanes ? matrix.planes : 1;
#pragma unroll 1
  for (int plane = 0; plane < planes; ++plane) {
    Tile tile;
    tile.template load<kIsGlobal>(tiles + plane * matrix.tile_words, book);
#pragma unroll
    for (int part = 0; part < Tile::kParts; ++part) {
      uint32_t left[2][4];
      tile.decode(part, book, left);
#pragma unroll
      for (int index = 0; index < 8; ++index) {
        auto pair = same_bits<__half2>(left[index / 4][index % 4]);
        if constexpr (Tile::kIsScaledLate) {
          // The scale times two is what float16 holds.
          const float scale = index % 2 == 0 ? tile.late_scales().x : tile.late_scales().y;
          pair = __hmul2(__hmul2(pair, __float2half2_rn(0.5f)), __float2half2_rn(2 * scale));
        }
        __half2& sum = weights[index % 2][part].at[index / 2];
        sum = plane == 0 ? pair : __hadd2(sum, pair);
      }
    }
  }
}

}  // namespace doppio::cuda
