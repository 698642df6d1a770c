// activation(input . weights + bias + residual) in 16 bits on Hopper, where the input is a matrix or an
// image's windows. The libraries fuse few activations, and a pass of its own takes a shallow product's time
// again.
//
// There is a block for each multiprocessor. One warp asks for the operands of its tiles, a step of the depth
// at a time. Two groups of warps take those tiles in turns, so one multiplies while the other writes.
#include "warpgroups.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#include "activation.cuh"
#include "dense_arguments.h"
#include "overlap.cuh"
#include "taps.cuh"

namespace doppio::cuda {

constexpr int kInputBytes = kDenseRows * kLineBytes;

template <int kColumns>
using DenseRing = SlotRing<dense_stages(kColumns)>;

// For one thread.
__device__ inline void request_input(const DenseArguments& arguments, uint32_t target, Barrier barrier,
                                     int first_row, int step) {
  uint32_t tap_row = step;
  const int channel = peel(tap_row, arguments.steps_in_tap) * kDenseStep;
  const int tap_column = peel(tap_row, arguments.kernel_width);
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier.address),
               "n"(kInputBytes)
               : "memory");
  if (!arguments.has_windows) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], "
        "[%2];" ::"r"(target),
        "l"(arguments.input), "r"(barrier.address), "r"(channel), "r"(first_row)
        : "memory");
    return;
  }
  const Corner corner = corner_of(first_row, arguments.height, arguments.width);
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(target),
      "l"(arguments.input), "r"(barrier.address), "r"(channel), "r"(corner.left), "r"(corner.top),
      "r"(corner.image), "h"(static_cast<uint16_t>(tap_column * arguments.width.dilation)),
      "h"(static_cast<uint16_t>(tap_row * arguments.height.dilation))
      : "memory");
}

template <int kColumns>
__device__ inline void request_operands(const DenseArguments& arguments, DenseRing<kColumns>& ring) {
  constexpr int kWeightBytes = kColumns * kLineBytes;
  for (int tile = blockIdx.x; tile < arguments.tiles; tile += gridDim.x) {
    uint32_t row_tile = tile;
    const uint8_t* weights =
        arguments.weights + int64_t{peel(row_tile, arguments.column_tiles)} * arguments.steps * kWeightBytes;
#pragma unroll 1
    for (int step = 0; step < arguments.steps; ++step, weights += kWeightBytes, ring.advance()) {
      const uint32_t target = ring.slots + ring.slot * dense_stage_bytes(kColumns);
      ring.await_emptied();
      if (threadIdx.x % kWarpSize == 0)
        request_input(arguments, target, ring.filled[ring.slot], row_tile * kDenseRows, step);
      __syncwarp();
      ring.filled[ring.slot].copy(target + kInputBytes, weights, kWeightBytes, cache_policy(false));
    }
  }
}

// A lane has four rows of it, and in each a run of 8 columns of every 32.
template <typename T, int kColumns>
class DenseTile {
 public:
  __device__ DenseTile(const DenseArguments& arguments, uint32_t tile) : arguments_(arguments) {
    column_ = peel(tile, arguments.column_tiles) * kColumns + threadIdx.x % 4 * kRun;
    row_ = tile * kDenseRows + threadIdx.x % kGroupThreads / kWarpSize * 16 + threadIdx.x % kWarpSize / 4;
  }

  __device__ __forceinline__ void run(DenseRing<kColumns>& ring) {
    start_sums();
    await_turn();
    multiply(ring);
    finish();
  }

 private:
  static constexpr int kRun = 8;
  static constexpr int kRows = 4;
  static constexpr int kRuns = kColumns / 4 / kRun;
  using Run = Vector<uint32_t, kRun / 2>;

  __device__ int row_at(int row) const { return row_ + row / 2 * (kDenseRows / 2) + row % 2 * 8; }
  __device__ int column_at(int run) const { return column_ + run * 4 * kRun; }

  // Calls visit(sum, row, run, place in the run).
  template <typename Visit>
  __device__ __forceinline__ void for_each_sum(Visit visit) {
#pragma unroll
    for (int index = 0; index < kColumns; ++index) {
      const int row = index / (kRuns * kRun);
      const int run = index / kRun % kRuns;
      const int place = index % kRun;
      visit(sums_[row / 2][4 * run + place / 2][row % 2 * 2 + place % 2], row, run, place);
    }
  }

  // Past the end it reads the last row or run again.
  __device__ Run load_run(const void* tensor, int row, int run) const {
    const int offset =
        min(row, arguments_.rows - 1) * arguments_.columns + min(column_at(run), arguments_.columns - kRun);
    return *reinterpret_cast<const Run*>(static_cast<const T*>(tensor) + offset);
  }

  __device__ __forceinline__ void start_sums() {
    Run biases[kRuns] = {};
    if (arguments_.bias != nullptr) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) biases[run] = load_run(arguments_.bias, 0, run);
    }
    if (arguments_.residual == nullptr)
      return for_each_sum(
          [&](float& sum, int, int run, int place) { sum = number_in<T>(biases[run], place); });
    Run residuals[kRows * kRuns];
#pragma unroll
    for (int index = 0; index < kRows * kRuns; ++index)
      residuals[index] = load_run(arguments_.residual, row_at(index / kRuns), index % kRuns);
    for_each_sum([&](float& sum, int row, int run, int place) {
      sum = number_in<T>(biases[run], place) + number_in<T>(residuals[row * kRuns + run], place);
    });
  }

  // A slot is given back once the next one's instructions are under way.
  __device__ __forceinline__ void multiply(DenseRing<kColumns>& ring) {
    int last_slot = 0;
    int step = 0;
#pragma unroll 1
    do {
      const auto input = SharedMatrix::of_swizzled(ring.slots + ring.slot * dense_stage_bytes(kColumns));
      ring.await_filled();
      begin_products(sums_[0], sums_[1]);
#pragma unroll
      for (int index = 0; index < 2 * kStepsInLine; ++index) {
        const int offset = index / 2 * kStepBytes;
        multiply_group<T>(sums_[index % 2], input + (index % 2 * kInputBytes / 2 + offset),
                          input + (kInputBytes + offset), true);
      }
      commit_products();
      await_products<1>();
      if (step > 0) ring.emptied[last_slot].arrive();
      last_slot = ring.slot;
      ring.advance();
    } while (++step < arguments_.steps);
    end_turn();
    await_products(sums_[0], sums_[1]);
    ring.emptied[last_slot].arrive();
  }

  __device__ __forceinline__ void finish() {
    Vector<float, kColumns> values;
    for_each_sum([&](float& sum, int row, int run, int place) {
      values.at[(row * kRuns + run) * kRun + place] = sum;
    });
    activate_quickly(values, arguments_.activation);
#pragma unroll
    for (int index = 0; index < kRows * kRuns; ++index) {
      const int row = row_at(index / kRuns);
      const int column = column_at(index % kRuns);
      if (row < arguments_.rows && column < arguments_.columns)
        store<T>(arguments_.output, row * arguments_.columns + column, part_of<kRun>(values, index));
    }
  }

  const DenseArguments& arguments_;
  int row_;
  int column_;
  float sums_[2][kColumns / 8][4];
};

template <typename T, int kColumns>
__device__ __forceinline__ void multiply_dense(const DenseArguments& arguments) {
  extern __shared__ __align__(kStageAlignment) uint8_t stages[];
  if (threadIdx.x == 0) asm volatile("prefetch.tensormap [%0];" ::"l"(arguments.input) : "memory");
  DenseRing<kColumns> ring(stages, 2, kGroupThreads / kWarpSize);
  await_earlier_kernels();
  admit_next_kernel();

  // The third group gives the others most of its registers.
  const int group = __shfl_sync(kWholeWarp, threadIdx.x / kGroupThreads, 0);
  if (group == 2) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x % kGroupThreads < kWarpSize) request_operands<kColumns>(arguments, ring);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    open_turns();
    ring.advance(group * arguments.steps);
#pragma unroll 1
    for (int first = blockIdx.x; first < arguments.tiles; first += 2 * gridDim.x) {
      const int tile = first + group * gridDim.x;
      if (tile < arguments.tiles) {
        DenseTile<T, kColumns>(arguments, tile).run(ring);
        ring.advance(arguments.steps);
      } else {
        await_turn();
        end_turn();
      }
    }
    close_turns();
  }
}

// The copy engine reads the input's map from the arguments themselves.
#define DOPPIO_DENSE_KERNEL(type, T, columns)                                      \
  extern "C" __global__ void __launch_bounds__(kDenseThreads, 1)                   \
      dense_##type##_##columns(const __grid_constant__ DenseArguments arguments) { \
    multiply_dense<T, columns>(arguments);                                         \
  }

DOPPIO_DENSE_KERNEL(f16, __half, 64)
DOPPIO_DENSE_KERNEL(f16, __half, 128)
DOPPIO_DENSE_KERNEL(bf16, __nv_bfloat16, 64)
DOPPIO_DENSE_KERNEL(bf16, __nv_bfloat16, 128)

}  // namespace doppio::cuda

#endif
