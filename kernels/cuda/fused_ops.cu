// The kernels around a product with packed weights, and reading those weights exactly.
#include "bit_op.cuh"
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
  await_earlier_kernels();

  if (token >= input.tokens) {
    for (int column = threadIdx.x; column < input.padded_depth; column += kProductThreads) {
      halves[column / kChunkLength * chunk_stride + column % kChunkLength] = 0;
    }
    return;
  }
  const float factor = is_plain(input) ? round_token<true>(input, token, halves, chunk_stride)
                                       : round_token<false>(input, token, halves, chunk_stride);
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

// One weight of a tile, in float32 and with no rounding of its terms.
class ExactWeight {
 public:
  __device__ ExactWeight(const PackedMatrix& matrix, const uint32_t* tile, int row, int column)
      : matrix_(matrix),
        tile_(tile),
        lane_(row % 8 * kRunsPerRow + column % kTileDepth / kRunLength),
        side_(row % kTileRows / 8),
        index_(column % kRunLength) {}

  // Without the row's factor.
  __device__ float value() const {
    const TileFormat format = matrix_.format;
    const int low = format.low_bits();
    if (low > kHalfBits) return __uint_as_float(tile_[format.low_word(lane_, side_ * low + index_)]);

    uint32_t code = field(tile_[format.low_word(lane_, word_in(low))], low);
    if (format.is_float()) return __half2float(__ushort_as_half(code));
    const int high = format.high_bits();
    if (high > 0) code |= field(tile_[format.high_word(lane_, word_in(high))], high) << low;
    if (format.has(TileFormat::kLevels)) code = matrix_.levels[code / 4] >> code % 4 * 8 & 0xFF;
    if (format.has(TileFormat::kSigns)) code = code < 2 ? code + 1 : 0;

    const int scale_word = format.scale_word(lane_ >> matrix_.sharing);
    const auto half_at = [&](int word) { return __half2float(__ushort_as_half(own_half(word))); };
    const float2 sub = sub_scale_and_minimum();
    const float minimum = format.has(TileFormat::kMinimum) ? half_at(scale_word + 1) * sub.y : 0;
    return half_at(scale_word) * sub.x * (code - matrix_.offset) * kCodeUnit + minimum * kMinimumUnit;
  }

 private:
  __device__ int word_in(int bits) const { return side_ * bits + index_ / 2 * bits / kHalfBits; }

  __device__ uint32_t field(uint32_t word, int bits) const {
    return word >> (index_ % 2 * kHalfBits + index_ / 2 * bits % kHalfBits) & ((1 << bits) - 1);
  }

  __device__ uint16_t own_half(int word) const { return tile_[word] >> side_ * kHalfBits; }

  __device__ float2 sub_scale_and_minimum() const {
    const SubScales kind = matrix_.format.sub_scales();
    if (kind == SubScales::kNone) return {1, 1};
    const int both = own_half(matrix_.format.sub_scale_word(lane_));
    if (kind == SubScales::kBytePair) return make_float2(both & 0xFF, both >> 8);
    const int byte = both >> index_ / (kRunLength / 2) * 8 & 0xFF;
    return kind == SubScales::kSignedBytes ? make_float2(byte - kByteBias, 0)
                                           : make_float2(byte & 0xF, byte >> 4);
  }

  const PackedMatrix& matrix_;
  const uint32_t* tile_;
  int lane_;
  int side_;  // 1 for the lane's second row.
  int index_;
};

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
    const uint32_t* tiles = tile_at(matrix, row, column / kTileDepth);
    for (int plane = 0; plane < matrix.planes; ++plane) {
      sum += ExactWeight(matrix, tiles + plane * matrix.tile_words, row, column).value();
    }
    sum = sum * matrix.row_factors[row] * matrix.scale;
  }
  arguments.output[thread_number()] = sum;
}

DOPPIO_BOUNDED_KERNEL(round_rows_f16, RoundArguments, kProductThreads, 1, round_rows)
DOPPIO_KERNEL(finish_slab_1, SlabArguments, finish_slab<1>)
DOPPIO_KERNEL(finish_slab_4, SlabArguments, finish_slab<kVectorWidth>)
DOPPIO_KERNEL(decode_rows_f32, RowsArguments, decode_rows)

}  // namespace doppio::cuda
