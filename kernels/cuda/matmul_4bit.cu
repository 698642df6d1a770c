// The kernels of products with one set of packed weights.
#if __CUDA_ARCH__ >= 750

#include "product.cuh"

namespace doppio::cuda {

template <int kTokens>
__device__ inline void multiply_tiles(const ProductArguments& arguments) {
  Product<kTokens>(arguments).run();
}

// Writes a slab of weights as float16. A warp takes a tile.
__device__ inline void expand_slab(const SlabArguments& arguments) {
  const int lane = threadIdx.x % kWarpSize;
  const int warp = blockIdx.x * (kBlockSize / kWarpSize) + threadIdx.x / kWarpSize;
  const int depth_tiles = arguments.stack.matrices[0].depth_tiles;
  const int tile = warp / depth_tiles;
  if (tile >= arguments.tiles) return;

  const Origin origin(arguments.stack, arguments.first_tile + tile);
  const PackedMatrix& matrix = arguments.stack.matrices[origin.matrix];
  Vector<__half2, 4> weights[2][kRunsPerRow];
  with_tile_of(matrix.format, [&](auto empty) {
    add_planes<decltype(empty), true>(tile_at(matrix, origin.first_row, warp % depth_tiles), matrix, weights);
  });
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int row = tile * kTileRows + side * 8 + lane / 4;
    uint16_t* target =
        arguments.weights + (row * depth_tiles + warp % depth_tiles) * kTileDepth + lane % 4 * 8;
#pragma unroll
    for (int part = 0; part < kRunsPerRow; ++part) {
      *reinterpret_cast<uint4*>(target + part * kChunkLength) = same_bits<uint4>(weights[side][part]);
    }
  }
}

// One token's takes half of the registers, so that a block of the next kernel can run beside it.
DOPPIO_BOUNDED_KERNEL(multiply_tiles_1, ProductArguments, kProductThreads, 2, multiply_tiles<1>)
DOPPIO_BOUNDED_KERNEL(multiply_tiles_8, ProductArguments, kProductThreads, 1, multiply_tiles<kFewTokens>)
DOPPIO_BOUNDED_KERNEL(multiply_tiles_32, ProductArguments, kProductThreads, 1, multiply_tiles<kManyTokens>)
DOPPIO_KERNEL(expand_slab_f16, SlabArguments, expand_slab)

}  // namespace doppio::cuda

#endif
