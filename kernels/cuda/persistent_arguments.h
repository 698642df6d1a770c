// What the host passes to the kernel of persistent.cu.
#pragma once

#include "language_arguments.h"

namespace doppio::cuda {

// Few workers, so that each has the registers for attention. Four more warps serve them.
constexpr int kWorkerWarps = 8;
constexpr int kWorkerThreads = kWorkerWarps * kWarpSize;
constexpr int kPersistentThreads = kWorkerThreads + 4 * kWarpSize;

// A piece is neighbouring depth tiles of a row tile: two for each worker warp.
constexpr int kPieceTiles = 2 * kWorkerWarps;
constexpr int kMostPiecesAtOnce = 2;

// A unit is a row tile, or a gated pair of them. A block has a worker for each result of its units, so a
// product with very many is several phases.
constexpr int kMostBlockUnits = kWorkerThreads / kTileRows;

constexpr int units_of(const Stack& stack) {
  return stack.is_gated ? stack.tile_count / 2 : stack.tile_count;
}

struct ProductPhase {
  Stack stack;
  InputRows input;
  Ending ending;
  int first_unit;
  int units;
};

struct alignas(16) Phase {
  union {
    ProductPhase product;
    PagedArguments attention;  // Its partial results are a mailbox.
  };
  float* mailbox;        // For a copy of its results. May be null.
  int attention_blocks;  // Zero for a product.

  // Whether its input is the mailbox of the phase before. Then it does not wait for that one's end, but only
  // for the end of the one before that.
  bool follows;
  bool follows_attention;

  DOPPIO_HOST_AND_DEVICE Phase() : product(), mailbox(), attention_blocks(), follows(), follows_attention() {}
};

// A product works in each warp's depth tiles of the token, and then in each warp's sum for each of the
// block's rows.
constexpr int kTokenTileBytes = 320;

DOPPIO_HOST_AND_DEVICE constexpr int warp_token_bytes(int depth_tiles) {
  constexpr int kAtOnce = kMostPiecesAtOnce * kPieceTiles;
  return (depth_tiles + kAtOnce - 1) / kAtOnce * (kAtOnce / kWorkerWarps) * kTokenTileBytes;
}

constexpr int product_shared_bytes(int depth_tiles, int row_tiles) {
  return kWorkerWarps * (warp_token_bytes(depth_tiles) + 4 * row_tiles * kTileRows);
}

// Shared memory is the ring of weights, and then what a phase works in.
struct PersistentArguments {
  const Phase* phases;
  int* arrivals;  // For each phase, how many blocks have ended it, less one.
  int count;
  Divisor blocks;
  int ring_bytes;

  // These are for one block.
  int flight_bytes;        // About so many are on their way to the ring at once.
  int ahead_bytes;         // So many more may be in the L2 cache,
  float byte_nanoseconds;  // which they come to at this pace.
};

}  // namespace doppio::cuda
