// The weights of a block's products, on their way through a ring in shared memory. One warp requests them, as
// far ahead as the ring holds, and the workers multiply them.
#pragma once

#include "barriers.cuh"
#include "bit_op.cuh"
#include "indexing.cuh"
#include "persistent_arguments.h"

namespace doppio::cuda {

constexpr int kQueueSlots = kWarpSize;

// A block's row tiles of one matrix.
struct alignas(16) TileRun {
  int first;
  int count;  // Not positive if it has none.
  int place;  // Of the first one's sums.
  int format;
};

// A block's units of a product.
struct BlockUnits {
  int first;
  int end;

  __device__ static BlockUnits of(const ProductPhase& product, const Divisor& blocks) {
    const auto start_of = [&](uint32_t block) {
      uint32_t unit = product.units * block;
      peel(unit, blocks);
      return product.first_unit + static_cast<int>(unit);
    };
    return {start_of(blockIdx.x), start_of(blockIdx.x + 1)};
  }

  __device__ TileRun run_of(const Stack& stack, int matrix) const {
    const int format = stack.matrices[matrix].format.code;
    if (stack.is_gated) return {first, matrix < 2 ? end - first : 0, matrix * (end - first), format};
    const auto tiles_of = [&](int index) { return (stack.matrices[index].rows + kTileRows - 1) / kTileRows; };
    static_assert(kMostMatrices == 3);
    const int start = (matrix > 0 ? tiles_of(0) : 0) + (matrix > 1 ? tiles_of(1) : 0);
    const int own = max(first, start);
    return {own - start, min(end, start + tiles_of(matrix)) - own, own - first, format};
  }
};

// The barriers of the pieces, which take the slots in turn.
class Slots {
 public:
  // The shuffle keeps the compiler from working the address out again for each use.
  __device__ explicit Slots(const uint64_t* barriers)
      : first_{__shfl_sync(kWholeWarp, shared_address(barriers), 0)} {}

  __device__ Barrier filled(uint32_t piece) const { return first_[piece % kQueueSlots]; }
  __device__ Barrier emptied(uint32_t piece) const { return filled(piece)[kQueueSlots]; }
  __device__ void await_filled(uint32_t piece) const { filled(piece).await(piece / kQueueSlots % 2); }
  __device__ void await_emptied(uint32_t piece) const { emptied(piece).await(piece / kQueueSlots % 2); }

 private:
  const Barrier first_;
};

struct WeightQueue {
  uint64_t barriers[2 * kQueueSlots];
  volatile int requested;  // Pieces.

  __device__ void prepare() {
    if (threadIdx.x >= kQueueSlots) return;
    const Slots slots(barriers);
    slots.filled(threadIdx.x).prepare(1);
    slots.emptied(threadIdx.x).prepare(kWorkerWarps);
    requested = 0;
    publish_shared();
  }
};

// Each warp works out for itself where the pieces are. None wraps around.
struct RingCursor {
  int ring_bytes;
  uint32_t piece = 0;
  int end = 0;  // Of the last piece.

  __device__ int place(int bytes) {
    const int start = end + bytes > ring_bytes ? 0 : end;
    end = start + bytes;
    return start;
  }
};

// Calls visit(address, bytes, bytes of a whole one) for each of the block's pieces.
template <typename Visit>
__device__ __forceinline__ void for_each_piece(const ProductPhase& product, const Divisor& blocks,
                                               Visit& visit) {
  const BlockUnits own = BlockUnits::of(product, blocks);
#pragma unroll 1
  for (int index = 0; index < kMostMatrices; ++index) {
    const PackedMatrix& matrix = product.stack.matrices[index];
    const TileRun run = own.run_of(product.stack, index);
    if (run.count <= 0) continue;
    const auto* source = reinterpret_cast<const uint8_t*>(tile_at(matrix, run.first * kTileRows, 0));
    const int tile_bytes = 4 * matrix.tile_words * matrix.planes;
    const int row_bytes = matrix.depth_tiles * tile_bytes;
    const int whole = min(row_bytes, kPieceTiles * tile_bytes);
#pragma unroll 1
    for (int row = 0; row < run.count; ++row, source += row_bytes) {
#pragma unroll 1
      for (int done = 0; done < row_bytes; done += whole)
        visit(source + done, min(row_bytes - done, whole), whole);
    }
  }
}

// When the ring is full, further pieces come into the L2 cache, at a little under the memory's pace.
class WeightPrefetches {
 public:
  __device__ WeightPrefetches(const PersistentArguments& arguments, const WeightQueue& queue)
      : arguments_(arguments), queue_(queue) {}

  __device__ __forceinline__ void operator()(const uint8_t* source, int bytes, int whole) {
    const int piece = piece_++;
    const int most_ahead = __float2int_rn(__fdividef(arguments_.ahead_bytes, whole));
    const auto since_due = [&] { return static_cast<int>(now() - due_); };
    int ahead = piece - queue_.requested;
    for (; ahead >= most_ahead || (ahead >= 0 && since_due() < 0); ahead = piece - queue_.requested)
      __nanosleep(kNap);
    if (ahead >= 0 && threadIdx.x % kWarpSize == 0) prefetch_once(source, bytes);
    // It makes up for a nap's delay, but not for a long wait.
    if (ahead < 0 || since_due() > kMostDelay) due_ = now();
    due_ += __float2int_rn(bytes * arguments_.byte_nanoseconds);
  }

 private:
  // In nanoseconds.
  static constexpr int kNap = 50;
  static constexpr int kMostDelay = 250;

  __device__ static void prefetch_once(const void* source, int bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(source), "r"(bytes),
                 "l"(cache_policy(true)));
  }

  __device__ static uint32_t now() {
    uint32_t nanoseconds;
    asm volatile("mov.u32 %0, %globaltimer_lo;" : "=r"(nanoseconds));
    return nanoseconds;
  }

  const PersistentArguments& arguments_;
  const WeightQueue& queue_;
  int piece_ = 0;
  uint32_t due_ = now();
};

// Keeps the ring full.
class WeightRequests {
 public:
  __device__ WeightRequests(const PersistentArguments& arguments, WeightQueue& queue, const void* ring)
      : arguments_(arguments),
        queue_(queue),
        slots_(queue.barriers),
        ring_(shared_address(ring)),
        cursor_{arguments.ring_bytes} {}

  __device__ __forceinline__ void operator()(const uint8_t* source, int bytes, int whole) {
    // More in flight than keeps the memory busy would only delay the reads that the workers wait for.
    constexpr float kRoundsUp = 0.7F;
    const int in_flight =
        min(max(__float2int_rz(__fdividef(arguments_.flight_bytes, whole) + kRoundsUp), 1), kQueueSlots / 2);
    const int piece = cursor_.piece++;
    const int start = cursor_.place(bytes);
    if (start == 0) laps_ += cursor_.ring_bytes;
    const bool takes_slot = threadIdx.x % kWarpSize == piece % kQueueSlots;
    const bool is_in_the_way = takes_slot || laps_ + cursor_.end - own_start_ > cursor_.ring_bytes;
    const int last_in_the_way = __reduce_max_sync(kWholeWarp, is_in_the_way ? own_piece_ : -1);
    if (takes_slot) {
      own_piece_ = piece;
      own_start_ = laps_ + start;
    }
    if (last_in_the_way >= 0) slots_.await_emptied(last_in_the_way);
    if (piece >= in_flight) slots_.await_filled(piece - in_flight);
    slots_.filled(piece).copy(ring_ + start, source, bytes, cache_policy(true));
    queue_.requested = piece + 1;
  }

 private:
  const PersistentArguments& arguments_;
  WeightQueue& queue_;
  const Slots slots_;
  const uint32_t ring_;
  RingCursor cursor_;
  uint32_t laps_ = 0;  // In bytes.

  // A lane has a slot: its latest piece, and where that starts, after the earlier laps.
  int own_piece_ = -1;
  uint32_t own_start_ = 0;
};

}  // namespace doppio::cuda
