// activation(input . weights + bias + residual) in 16 bits on Hopper, where the input is a matrix or an
// image's windows. The libraries fuse few activations, and a pass of its own takes a shallow product's time
// again.
//
// A multiprocessor has two blocks, which take one tile after another, so one multiplies while the other
// writes. The last warp to leave a stage of shared memory refills it, for the next tile if this one needs no
// more.
#include "warpgroups.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#include "activation.cuh"
#include "dense_arguments.h"
#include "overlap.cuh"
#include "taps.cuh"

namespace doppio::cuda {

template <typename T, int kColumns>
class DenseProduct {
 public:
  __device__ DenseProduct(const DenseArguments& arguments, uint32_t stages, Barrier filled,
                          unsigned* departures)
      : arguments_(arguments), stages_(stages), filled_(filled), departures_(departures) {}

  __device__ __forceinline__ void run() {
    for (int stage = 0; stage < kStages; ++stage) request_next(stage, threadIdx.x < kWarpSize);
#pragma unroll 1
    for (int tile = blockIdx.x; tile < arguments_.tiles; tile += gridDim.x) {
      uint32_t row_tile = tile;
      column_ = peel(row_tile, arguments_.column_tiles) * kColumns + threadIdx.x % 4 * kRun;
      row_ = row_tile * kDenseRows + threadIdx.x / kWarpSize * 16 + threadIdx.x % kWarpSize / 4;
      if (arguments_.residual != nullptr) prefetch_residuals();
      float sums[kColumns / 8][4];
      multiply(sums);
#pragma unroll
      for (int half = 0; half < kColumns / kAtOnce; ++half)
        finish(sums + half * kAtOnce / 8, column_ + half * kAtOnce);
    }
  }

 private:
  static constexpr int kStages = dense_stages(kColumns);
  static constexpr int kInputBytes = kDenseRows * kLineBytes;
  static constexpr int kWeightBytes = kColumns * kLineBytes;
  static constexpr int kRun = 8;      // A lane's neighbouring columns.
  static constexpr int kAtOnce = 64;  // Columns that are finished together.
  static constexpr int kRuns = kAtOnce / 4 / kRun;
  using Run = Vector<uint32_t, kRun / 2>;

  // Every warp keeps track of what comes next.
  __device__ void request_next(int stage, bool is_mine) {
    if (is_mine && next_tile_ < arguments_.tiles)
      request(stages_ + stage * dense_stage_bytes(kColumns), filled_[stage]);
    if (++next_step_ < arguments_.steps) return;
    next_step_ = 0;
    next_tile_ += gridDim.x;
  }

  __device__ void request(uint32_t target, Barrier barrier) const {
    uint32_t row_tile = next_tile_;
    const int column_tile = peel(row_tile, arguments_.column_tiles);
    uint32_t tap_row = next_step_;
    const int channel = peel(tap_row, arguments_.steps_in_tap) * kDenseStep;
    const int tap_column = peel(tap_row, arguments_.kernel_width);
    barrier.copy(target + kInputBytes,
                 arguments_.weights + int64_t{column_tile * arguments_.steps + next_step_} * kWeightBytes,
                 kWeightBytes, cache_policy(false));
    if (threadIdx.x % kWarpSize != 0) return;

    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier.address),
                 "n"(kInputBytes)
                 : "memory");
    if (!arguments_.has_windows) {
      asm volatile(
          "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], "
          "[%2];" ::"r"(target),
          "l"(arguments_.input), "r"(barrier.address), "r"(channel), "r"(row_tile * kDenseRows)
          : "memory");
      return;
    }
    const Corner corner = corner_of(row_tile * kDenseRows, arguments_.height, arguments_.width);
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(target),
        "l"(arguments_.input), "r"(barrier.address), "r"(channel), "r"(corner.left), "r"(corner.top),
        "r"(corner.image), "h"(static_cast<uint16_t>(tap_column * arguments_.width.dilation)),
        "h"(static_cast<uint16_t>(tap_row * arguments_.height.dilation))
        : "memory");
  }

  __device__ __forceinline__ void multiply(float (&sums)[kColumns / 8][4]) {
#pragma unroll 1
    for (int step = 0; step < arguments_.steps; ++step) {
      const uint32_t stage = stages_ + stage_ * dense_stage_bytes(kColumns);
      const auto input = SharedMatrix::of_swizzled(stage + group_ * (kInputBytes / 2));
      const auto weights = SharedMatrix::of_swizzled(stage + kInputBytes);
      filled_[stage_].await(phase_);
      begin_products(sums);
#pragma unroll
      for (int part = 0; part < kStepsInLine; ++part)
        multiply_group<T>(sums, input + part * kStepBytes, weights + part * kStepBytes, step + part > 0);
      commit_products();
      await_products(sums);
      request_next(stage_, is_last_to_leave(departures_ + stage_, kDenseThreads / kWarpSize));
      __syncwarp();
      if (++stage_ < kStages) continue;
      stage_ = 0;
      phase_ ^= 1;
    }
  }

  // A lane of each four takes one line of the cache.
  __device__ void prefetch_residuals() const {
    const int row = row_ + threadIdx.x % 2 * 8;
    const int column = column_ / kColumns * kColumns + threadIdx.x % 4 / 2 * (kColumns / 2);
    if (row < arguments_.rows && column < arguments_.columns)
      prefetch(static_cast<const T*>(arguments_.residual) + (row * arguments_.columns + column));
  }

  // Calls visit(index, row, first column) for this lane's runs that are in the output. Its two rows take
  // turns.
  template <typename Visit>
  __device__ __forceinline__ void for_each_run(int first_column, Visit visit) const {
#pragma unroll
    for (int index = 0; index < 2 * kRuns; ++index) {
      const int row = row_ + index % 2 * 8;
      const int column = first_column + index / 2 * 4 * kRun;
      if (row < arguments_.rows && column < arguments_.columns) visit(index, row, column);
    }
  }

  __device__ bool has_whole_runs() const { return arguments_.columns % kRun == 0; }

  __device__ Run load_run(const void* tensor, int row, int column) const {
    const auto* first = reinterpret_cast<const uint32_t*>(static_cast<const T*>(tensor) +
                                                          (row * arguments_.columns + column));
    if (has_whole_runs()) return *reinterpret_cast<const Run*>(first);
    Run run = {};
#pragma unroll
    for (int pair = 0; pair < kRun / 2; ++pair) {
      if (column + 2 * pair < arguments_.columns) run.at[pair] = first[pair];
    }
    return run;
  }

  __device__ static float number_in(const Run& run, int index) {
    return same_bits<Vector<T, 2>>(run.at[index / 2]).at[index % 2];
  }

  __device__ void store_run(int row, int column, const Vector<float, kRun>& values) const {
    const int offset = row * arguments_.columns + column;
    if (has_whole_runs()) return store<T>(arguments_.output, offset, values);
#pragma unroll
    for (int pair = 0; pair < kRun / 2; ++pair) {
      if (column + 2 * pair < arguments_.columns)
        store<T>(arguments_.output, offset + 2 * pair, part_of<2>(values, pair));
    }
  }

  __device__ __forceinline__ void finish(const float (*sums)[4], int first_column) const {
    Run residuals[2 * kRuns] = {};
    if (arguments_.residual != nullptr) {
      for_each_run(first_column, [&](int index, int row, int column) {
        residuals[index] = load_run(arguments_.residual, row, column);
      });
    }
    Vector<float, kAtOnce / 2> values;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int column = first_column + run * 4 * kRun;
      const Run bias = arguments_.bias != nullptr && column < arguments_.columns
                           ? load_run(arguments_.bias, 0, column)
                           : Run{};
#pragma unroll
      for (int index = 0; index < 2 * kRun; ++index) {
        const int lane = index % kRun;
        values.at[2 * run * kRun + index] =
            sums[4 * run + lane / 2][index / kRun * 2 + lane % 2] + number_in(bias, lane);
      }
    }
    if (arguments_.residual != nullptr) {
#pragma unroll
      for (int index = 0; index < kAtOnce / 2; ++index)
        values.at[index] += number_in(residuals[index / kRun], index % kRun);
    }
    activate_quickly(values, arguments_.activation);
    for_each_run(first_column, [&](int index, int row, int column) {
      store_run(row, column, part_of<kRun>(values, index));
    });
  }

  const DenseArguments& arguments_;
  const uint32_t stages_;
  const Barrier filled_;
  unsigned* const departures_;
  const int group_ = __shfl_sync(kWholeWarp, threadIdx.x / (kDenseThreads / 2), 0);
  int stage_ = 0;
  uint32_t phase_ = 0;
  int next_tile_ = blockIdx.x;
  int next_step_ = 0;
  int row_;
  int column_;
};

template <typename T, int kColumns>
__device__ __forceinline__ void multiply_dense(const DenseArguments& arguments) {
  extern __shared__ __align__(kStageAlignment) uint8_t stages[];
  __shared__ uint64_t barriers[dense_stages(kColumns)];
  __shared__ unsigned departures[dense_stages(kColumns)];
  const Barrier filled = {shared_address(barriers)};
  if (threadIdx.x < dense_stages(kColumns)) {
    filled[threadIdx.x].prepare(2);
    departures[threadIdx.x] = 0;
    publish_shared();
    asm volatile("prefetch.tensormap [%0];" ::"l"(arguments.input) : "memory");
  }
  __syncthreads();
  await_earlier_kernels();
  admit_next_kernel();
  DenseProduct<T, kColumns>(arguments, shared_address(stages), filled, departures).run();
}

// The copy engine reads the input's map from the arguments themselves.
#define DOPPIO_DENSE_KERNEL(type, T, columns)                                      \
  extern "C" __global__ void __launch_bounds__(kDenseThreads, 2)                   \
      dense_##type##_##columns(const __grid_constant__ DenseArguments arguments) { \
    multiply_dense<T, columns>(arguments);                                         \
  }

DOPPIO_DENSE_KERNEL(f16, __half, 64)
DOPPIO_DENSE_KERNEL(f16, __half, 128)
DOPPIO_DENSE_KERNEL(bf16, __nv_bfloat16, 64)
DOPPIO_DENSE_KERNEL(bf16, __nv_bfloat16, 128)

}  // namespace doppio::cuda

#endif
