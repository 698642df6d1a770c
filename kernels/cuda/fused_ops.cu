// The kernels around a product with packed weights, and reading those weights exactly.
#include "exact_weight.cuh"
#include "fused_ops.cuh"
#include "indexing.cuh"
#include "overlap.cuh"

namespace doppio::cuda {

// A block for each token, and for each that pads the last group.
__device__ inline void round_rows(const RoundArguments& arguments) {
  const auto& [input, rounded] = arguments;
  const int token = blockIdx.x;
  const int member = token % rounded.group;
  const int chunk_stride = rounded.group * kChunkLength;
  uint16_t* halves =
      rounded.halves + static_cast<int64_t>(token - member) * input.padded_depth + member * kChunkLength;
  admit_next_kernel();
  prefetch_norm(input);
  await_earlier_kernels();

  if (token >= input.tokens) {
    for (int column = threadIdx.x; column < input.padded_depth; column += kProductThreads) {
      halves[column / kChunkLength * chunk_stride + column % kChunkLength] = 0;
    }
    return;
  }
  const float factor = is_plain(input) ? round_token<true>(input, token, ChunkWriter{halves, chunk_stride})
                                       : round_token<false>(input, token, ChunkWriter{halves, chunk_stride});
  if (threadIdx.x == 0) rounded.factors[token] = factor;
}

// Turns a slab's sums into results.
template <int kWidth>
__device__ inline void finish_slab(const SlabArguments& arguments) {
  uint32_t token = thread_number();
  if (token >= arguments.count) return;
  const int position = peel(token, arguments.threads_per_token) * kWidth;
  const Stack& stack = arguments.stack;
  const int tile = position / kTileRows * (stack.is_gated ? 2 : 1);
  const int row = position % kTileRows;
  const Origin origin(stack, arguments.first_tile + tile);
  if (origin.first_row + row >= stack.matrices[origin.matrix].rows) return;

  const auto product = [&](int partner) {
    const PackedMatrix& matrix = stack.matrices[origin.matrix + partner];
    const auto factors = load<float, kWidth>(matrix.row_factors, origin.first_row + row);
    const float factor = arguments.token_factors[token] * matrix.scale;
    auto sums =
        load<float, kWidth>(arguments.sums, (token * arguments.tiles + tile + partner) * kTileRows + row);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) sums.at[lane] = sums.at[lane] * factors.at[lane] * factor;
    return sums;
  };
  Vector<float, kWidth> other = {};
  transform(other, [](float) { return 1.0f; });
  if (stack.is_gated) other = product(1);
  Result<kWidth> result;
  result.prepare(arguments.ending, token, origin.first_column + row);
  result.write(arguments.ending, product(0), other);
}

__device__ inline void decode_rows(const RowsArguments& arguments) {
  uint32_t index = thread_number();
  if (index >= arguments.count) return;
  const PackedMatrix& matrix = arguments.matrix;
  const int column = peel(index, arguments.depth);
  const int row = arguments.rows != nullptr ? arguments.rows[index] : static_cast<int>(index);

  float sum = 0;
  if (row < 0 || row >= matrix.rows) {
    if (column == 0) complain(arguments.reporter, Complaint::kIndexOutOfRange, row, matrix.rows);
  } else {
    sum = exact_weight(matrix, row, column) * matrix.row_factors[row] * matrix.scale;
  }
  arguments.output[thread_number()] = sum;
}

DOPPIO_BOUNDED_KERNEL(round_rows_f16, RoundArguments, kProductThreads, 1, round_rows)
DOPPIO_KERNEL(finish_slab_1, SlabArguments, finish_slab<1>)
DOPPIO_KERNEL(finish_slab_4, SlabArguments, finish_slab<kVectorWidth>)
DOPPIO_KERNEL(decode_rows_f32, RowsArguments, decode_rows)

}  // namespace doppio::cuda
