// A warp's pass over the tiles of some rows. A matrix may be a sum of planes, which are stored side by side:
// each is multiplied by the same activations, into the same sums, so the weights are read once and in order.
#pragma once

#include "tensor_cores.cuh"
#include "tile_stream.cuh"

namespace doppio::cuda {

// sums[tile] += weights . tokens [8 tile, 8 tile + 8). `activations` is this lane's part of the first chunk.
template <typename Tile, int kTokenTiles>
__device__ inline void multiply_planes(TileStream& stream, const PackedMatrix& matrix,
                                       const uint4* activations, int chunk_stride,
                                       float (&sums)[kTokenTiles][4]) {
  const Codebook book(matrix);
  const int planes = Tile::kHasPlanes ? matrix.planes : 1;
  int plane = 0;
  // With one tile of tokens, each instruction would wait for the last; so half of them have other sums.
  float other_sums[4] = {};
  stream.for_each<Tile>(matrix.tile_words, book, [&](const Tile& tile) {
#pragma unroll
    for (int part = 0; part < Tile::kParts; ++part) {
      uint32_t left[2][4];
      tile.decode(part, book, left);
#pragma unroll
      for (int token_tile = 0; token_tile < kTokenTiles; ++token_tile) {
        const uint4 right = activations[part * chunk_stride + token_tile * kWarpSize];
        multiply_add<__half>(sums[token_tile], left[0], right.x, right.y);
        multiply_add<__half>(kTokenTiles == 1 ? other_sums : sums[token_tile], left[1], right.z, right.w);
      }
    }
    if (++plane == planes) {
      plane = 0;
      activations += Tile::kParts * chunk_stride;
    }
  });
#pragma unroll
  for (int index = 0; index < 4; ++index) sums[0][index] += other_sums[index];
}

// The weights of one tile: the sum of its planes, as [row, part] runs of eight.
template <typename Tile>
__device__ inline void add_planes(const uint32_t* tiles, const PackedMatrix& matrix,
                                  Vector<__half2, 4> (&weights)[2][Tile::kParts]) {
  const Codebook book(matrix);
  const int planes = Tile::kHasPlanes ? matrix.planes : 1;
#pragma unroll 1
  for (int plane = 0; plane < planes; ++plane) {
    Tile tile;
    tile.template load<true>(tiles + plane * matrix.tile_words, book);
#pragma unroll
    for (int part = 0; part < Tile::kParts; ++part) {
      uint32_t left[2][4];
      tile.decode(part, book, left);
#pragma unroll
      for (int index = 0; index < 8; ++index) {
        const auto pair = same_bits<__half2>(left[index / 4][index % 4]);
        __half2& sum = weights[index % 2][part].at[index / 2];
        sum = plane == 0 ? pair : __hadd2(sum, pair);
      }
    }
  }
}

}  // namespace doppio::cuda
