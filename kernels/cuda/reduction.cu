// Reductions over any set of axes. `lanes` threads share an output: each combines every lanes-th element,
// then a tree in shared memory combines theirs. The threads are arranged so that a warp reads neighbours:
//
//   innermost axis reduced:  thread = output * lanes + lane
//   innermost axis kept:     thread = lane * outputs + output
#include "indexing.cuh"
#include "numbers.cuh"

namespace doppio::cuda {

template <typename Number>
__device__ inline Number combine(Reduction reduction, Number left, Number right) {
  if (reduction == Reduction::kMax) return larger(left, right);
  if (reduction == Reduction::kMin) return smaller(left, right);
  return reduction == Reduction::kProduct ? left * right : left + right;
}

template <typename Number>
__device__ inline Number term(const ReduceArguments& arguments, int start, uint32_t position) {
  const int offset = start + locate(arguments.reduced, position).of[0];
  return read<Number>(arguments.input, arguments.type, offset);
}

// There are no more lanes than elements, so each lane starts from one and needs no identity.
template <typename Number>
__device__ inline void reduce(const ReduceArguments& arguments) {
  __shared__ Number partials[kBlockSize];
  const int lanes = arguments.lanes;
  const int outputs = kBlockSize / lanes;
  const int thread = threadIdx.x;
  const int lane = arguments.lanes_adjacent ? thread % lanes : thread / outputs;
  const int lane_stride = arguments.lanes_adjacent ? 1 : outputs;
  const uint32_t output =
      blockIdx.x * outputs + (arguments.lanes_adjacent ? thread / lanes : thread % outputs);
  const bool is_active = output < arguments.output_count;

  Number total = 0;
  if (is_active) {
    const int start = locate(arguments.kept, output).of[0];
    total = term<Number>(arguments, start, lane);
    for (uint32_t position = lane + lanes; position < arguments.length; position += lanes) {
      total = combine(arguments.reduction, total, term<Number>(arguments, start, position));
    }
  }

  for (int half = lanes / 2; half > 0; half /= 2) {
    // Lanes [half, 2 half) write once and are done, so one barrier a step is enough.
    if (lane >= half && lane < 2 * half) partials[thread] = total;
    __syncthreads();
    if (lane < half) total = combine(arguments.reduction, total, partials[thread + half * lane_stride]);
  }

  if (!is_active || lane != 0) return;
  if (arguments.reduction == Reduction::kMean) total /= static_cast<Number>(arguments.length);
  write(arguments.output, arguments.type, output, total);
}

DOPPIO_KERNEL(reduce_float, ReduceArguments, reduce<float>)
DOPPIO_KERNEL(reduce_integer, ReduceArguments, reduce<int64_t>)

}  // namespace doppio::cuda
