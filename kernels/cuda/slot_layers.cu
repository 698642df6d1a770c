// The layers whose state has a fixed size: short convolutions, gated delta nets and Mamba-2.
#include "activation.cuh"
#include "indexing.cuh"
#include "overlap.cuh"
#include "slots.cuh"

namespace doppio::cuda {

// A thread for each token and channel. A slot is the latest rows of the input, the oldest first.
__device__ inline void convolve(const ShortConvolutionArguments& arguments) {
  const SlotInputs& inputs = arguments.inputs;
  uint32_t token = thread_number();
  const int channel = peel(token, arguments.channels);
  admit_next_kernel();
  await_earlier_kernels();
  if (token >= inputs.tokens) return;

  float sum = 0;
  if (token < inputs.starts[inputs.sequence_count]) {
    const SlotSequence sequence(inputs, inputs.sequences[token]);
    const int kept = arguments.taps - 1;
    sum = arguments.bias != nullptr ? arguments.bias[channel] : 0;
#pragma unroll 4
    for (int tap = 0; tap <= kept; ++tap) {
      const int place = token - sequence.begin + tap;
      const float x = place >= kept                ? inputs.x[(token + tap - kept) * inputs.width + channel]
                      : sequence.source != nullptr ? sequence.source[place * inputs.width + channel]
                                                   : 0;
      sum += x * arguments.weights[tap * inputs.width + channel];
      if (token + 1 == sequence.end && tap > 0) sequence.target[(tap - 1) * inputs.width + channel] = x;
    }
  }
  inputs.output[thread_number()] = arguments.has_silu ? sum * sigmoid(sum) : sum;
}

__device__ inline int first_of_group(const GatedRecurrenceArguments& arguments, int head) {
  return (arguments.is_tiled ? head % arguments.groups : head / (arguments.heads / arguments.groups)) *
         arguments.key_depth;
}

// A warp for each token and head. It also clears the padding's results.
__device__ inline void prepare_terms(const GatedRecurrenceArguments& arguments) {
  const SlotInputs& inputs = arguments.inputs;
  const int lane = threadIdx.x % kWarpSize;
  const int index = thread_number() / kWarpSize;
  const int token = index / arguments.heads;
  const int head = index % arguments.heads;
  admit_next_kernel();
  await_earlier_kernels();
  if (token >= inputs.tokens) return;
  if (token >= inputs.starts[inputs.sequence_count]) {
    for (int column = lane; column < arguments.value_depth; column += kWarpSize)
      inputs.output[index * arguments.value_depth + column] = 0;
    return;
  }

  const float* group = inputs.x + token * inputs.width + first_of_group(arguments, head);
  const auto squares_at = [&](int first) {
    float sum = 0;
    for (int row = lane; row < arguments.key_depth; row += kWarpSize)
      sum += group[first + row] * group[first + row];
    return sum_lanes(sum) + arguments.least_squares;
  };
  const float* gates = arguments.gates + token * (arguments.is_delta ? 2 : 1) * arguments.heads + head;
  const float x = gates[arguments.is_delta ? arguments.heads : 0] + arguments.step_bias[head];
  const float step = fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
  TokenTerms terms = {expf(arguments.rates[head] * step), step, 1, 1};
  if (arguments.is_delta) {
    terms = {terms.decay, sigmoid(gates[0]), rsqrtf(squares_at(arguments.first_key)),
             rsqrtf(squares_at(arguments.first_query) * arguments.key_depth)};
  }
  if (lane == 0) arguments.terms[index] = terms;
}

// A head's columns are independent, so eight lanes keep one in their registers while all the sequence's
// tokens pass, and only shuffles join them. A slot is [head,column,key]. Lane j has the jth four of every 32
// keys.
class Column {
 public:
  __device__ Column(const GatedRecurrenceArguments& arguments, int column)
      : arguments_(arguments),
        column_(column),
        head_(column / arguments.value_depth),
        group_(first_of_group(arguments, head_)) {}

  __device__ void run(const SlotSequence& sequence) {
    const int offset = column_ * arguments_.key_depth;
    Numbers state = {};
    if (sequence.source != nullptr) state = read(sequence.source + offset);
    const float skip = arguments_.skip != nullptr ? arguments_.skip[head_] : 0;

    // Each token's inputs are loaded while the one before it is computed.
    Token next = fetch(sequence.begin);
#pragma unroll 2
    for (int index = sequence.begin; index < sequence.end; ++index) {
      const Token token = next;
      next = fetch(min(index + 1, sequence.end - 1));
      const TokenTerms& terms = token.terms;
      const float known = arguments_.is_delta ? dot(state, token.key) * terms.decay * terms.key_scale : 0;
      const float update = (token.value - known) * terms.strength * terms.key_scale;
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        state.at[row] = state.at[row] * terms.decay + token.key.at[row] * update;
      const float result = dot(state, token.query) * terms.query_scale + skip * token.value;
      if (lane_ == 0)
        arguments_.inputs.output[index * arguments_.heads * arguments_.value_depth + column_] = result;
    }

    for_each_quad([&](int row, int place) {
      *reinterpret_cast<float4*>(sequence.target + offset + place) = {state.at[row], state.at[row + 1],
                                                                      state.at[row + 2], state.at[row + 3]};
    });
  }

 private:
  static constexpr int kRows = kDeepestKey / kLanesPerColumn;

  struct Numbers {
    float at[kRows];
  };

  struct Token {
    Numbers key;
    Numbers query;
    TokenTerms terms;
    float value;
  };

  template <typename Visit>
  __device__ void for_each_quad(Visit visit) const {
#pragma unroll
    for (int row = 0; row < kRows; row += kVectorWidth) {
      const int place = row * kLanesPerColumn + lane_ * kVectorWidth;
      if (place < arguments_.key_depth) visit(row, place);
    }
  }

  __device__ Numbers read(const float* first) const {
    Numbers numbers = {};
    for_each_quad([&](int row, int place) {
      const float4 quad = *reinterpret_cast<const float4*>(first + place);
      numbers.at[row] = quad.x;
      numbers.at[row + 1] = quad.y;
      numbers.at[row + 2] = quad.z;
      numbers.at[row + 3] = quad.w;
    });
    return numbers;
  }

  __device__ Token fetch(int token) const {
    const float* x = arguments_.inputs.x + token * arguments_.inputs.width;
    return {read(x + arguments_.first_key + group_), read(x + arguments_.first_query + group_),
            arguments_.terms[token * arguments_.heads + head_], x[arguments_.first_value + column_]};
  }

  __device__ static float dot(const Numbers& left, const Numbers& right) {
    float sums[kVectorWidth] = {};
#pragma unroll
    for (int row = 0; row < kRows; ++row) sums[row % kVectorWidth] += left.at[row] * right.at[row];
    return sum_lanes<kLanesPerColumn>((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }

  const GatedRecurrenceArguments& arguments_;
  const int lane_ = threadIdx.x % kLanesPerColumn;
  const int column_;  // Among all heads'.
  const int head_;
  const int group_;
};

// A head's depth is a multiple of four, so a warp has one sequence.
__device__ inline void recur(const GatedRecurrenceArguments& arguments) {
  const int columns = arguments.heads * arguments.value_depth;
  const int index = thread_number() / kLanesPerColumn;
  admit_next_kernel();
  await_earlier_kernels();
  if (index / columns >= arguments.inputs.sequence_count) return;
  const SlotSequence sequence(arguments.inputs, index / columns);
  if (sequence.begin < sequence.end) Column(arguments, index % columns).run(sequence);
}

DOPPIO_KERNEL(short_convolution, ShortConvolutionArguments, convolve)
DOPPIO_KERNEL(prepare_recurrence, GatedRecurrenceArguments, prepare_terms)
DOPPIO_KERNEL(gated_recurrence, GatedRecurrenceArguments, recur)

}  // namespace doppio::cuda
