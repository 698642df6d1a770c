// Test-time training: TTT-Linear and Bit-TTT. The blocks after the last sequence's clear the padding.
#include "activation.cuh"
#include "indexing.cuh"
#include "overlap.cuh"
#include "slots.cuh"
#include "ttt_arguments.h"

namespace doppio::cuda {

constexpr int kLongestPiece = kTttThreads / kWarpSize;

// The longer rows keep the threads that read one column of them on different banks.
struct Piece {
  float queries[kLongestPiece][kDeepestTttHead + 1];
  float keys[kLongestPiece][kDeepestTttHead + 1];
  float results[kLongestPiece][kDeepestTttHead];    // q (W - step G), with G as it was before the piece.
  float gradients[kLongestPiece][kDeepestTttHead];  // k W, and then g.
  float scores[kLongestPiece][kLongestPiece];
};

// A block has one head of one sequence, and takes up to 16 tokens of a mini-batch at once, as
// kernels/cpu/ttt.cc does. A warp has each token for the norms, and all threads share the products.
class TttHead {
 public:
  __device__ TttHead(const TttLinearArguments& arguments, int head, Piece& piece)
      : arguments_(arguments), piece_(piece), head_(head), norm_(arguments.norm + 2 * head * depth_) {}

  __device__ void run(const SlotSequence& sequence) {
    const int size = (depth_ + 1) * depth_;
    float* const target = sequence.target + 2 * head_ * size;
    weights_ =
        sequence.source != nullptr ? sequence.source + 2 * head_ * size : arguments_.initial + head_ * size;
    sums_ = sequence.source != nullptr ? weights_ + size : nullptr;
    place_ = max(arguments_.positions[sequence.begin], 0) % arguments_.batch;
    for (first_ = sequence.begin; first_ < sequence.end; first_ += count_) {
      count_ = min(min(kLongestPiece, sequence.end - first_), arguments_.batch - place_);
      if (place_ == 0) sums_ = nullptr;
      const float rate = warp_ < count_ ? read_token() : 0;
      __syncthreads();
      multiply();
      __syncthreads();
      if (warp_ < count_) differentiate(rate);
      __syncthreads();
      if (warp_ < count_) write_token();
      update(target, target + size);
      __syncthreads();
    }
  }

 private:
  static constexpr int kOwn = kDeepestTttHead / kWarpSize;

  // A lane's part of a row, with zeros past its end.
  using Row = float[kOwn];

  template <typename Visit>
  __device__ void for_own(Visit visit) const {
#pragma unroll
    for (int own = 0; own < kOwn; ++own) {
      if (own * kWarpSize + lane_ < depth_) visit(own, own * kWarpSize + lane_);
    }
  }

  template <typename Term>
  __device__ float mean_of(Term term) const {
    float sum = 0;
    for_own([&](int own, int) { sum += term(own); });
    return sum_lanes(sum) / depth_;
  }

  // Gives x a mean of 0 and a variance of 1, and returns what it was multiplied by.
  __device__ float standardize(Row& x) const {
    const float mean = mean_of([&](int own) { return x[own]; });
    const float factor =
        rsqrtf(mean_of([&](int own) { return (x[own] - mean) * (x[own] - mean); }) + arguments_.epsilon);
    for_own([&](int own, int) { x[own] = (x[own] - mean) * factor; });
    return factor;
  }

  __device__ const float* query() const {
    return arguments_.inputs.x + 3 * (first_ + warp_) * width_ + head_ * depth_;
  }

  // Returns its rate.
  __device__ float read_token() {
    const float* turns = arguments_.turns + (place_ + warp_) * depth_;
    for_own([&](int, int at) {
      const float sine = at % 2 == 0 ? -turns[at + 1] : turns[at];
      piece_.queries[warp_][at] = query()[at] * turns[at & ~1] + query()[at ^ 1] * sine;
      piece_.keys[warp_][at] = query()[width_ + at] * turns[at & ~1] + query()[width_ + (at ^ 1)] * sine;
    });
    if (lane_ == 0) piece_.queries[warp_][depth_] = piece_.keys[warp_][depth_] = 1;
    float logit = 0;
#pragma unroll 8
    for (int at = lane_; at < width_; at += kWarpSize)
      logit +=
          arguments_.hidden[(first_ + warp_) * width_ + at] * arguments_.rate_weights[head_ * width_ + at];
    return arguments_.rate * sigmoid(sum_lanes(logit) + arguments_.rate_biases[head_]);
  }

  __device__ void multiply() {
    for (int index = threadIdx.x; index < count_ * depth_; index += kTttThreads) {
      const int row = index / depth_;
      const int column = index % depth_;
      const float step = arguments_.steps[place_ + row];
      float result = 0;
      float product = 0;
#pragma unroll 16
      for (int at = 0; at <= depth_; ++at) {
        const float weight = weights_[at * depth_ + column];
        const float sum = sums_ != nullptr ? sums_[at * depth_ + column] : 0;
        result += piece_.queries[row][at] * (weight - step * sum);
        product += piece_.keys[row][at] * weight;
      }
      piece_.results[row][column] = result;
      piece_.gradients[row][column] = product;
    }

    // The last threads have the least to do above.
    const int row = (kTttThreads - 1 - threadIdx.x) / kLongestPiece;
    const int other = threadIdx.x % kLongestPiece;
    if (row >= count_ || other > row) return;
    float score = 0;
    for (int at = 0; at <= depth_; ++at) score += piece_.queries[row][at] * piece_.keys[other][at];
    piece_.scores[row][other] = score;
  }

  __device__ void differentiate(float rate) {
    Row standard = {};
    Row errors = {};
    for_own([&](int own, int at) { standard[own] = piece_.gradients[warp_][at]; });
    const float factor = rate * standardize(standard);
    for_own([&](int own, int at) {
      const float wanted = query()[2 * width_ + at] - piece_.keys[warp_][at];
      errors[own] = (standard[own] * norm_[at] + norm_[depth_ + at] - wanted) * norm_[at];
    });
    const float mean = mean_of([&](int own) { return errors[own]; });
    const float slope = mean_of([&](int own) { return errors[own] * standard[own]; });
    for_own([&](int own, int at) {
      piece_.gradients[warp_][at] = (errors[own] - mean - slope * standard[own]) * factor;
    });
  }

  __device__ void write_token() const {
    Row standard = {};
    for_own([&](int own, int at) {
      float change = 0;
      for (int other = 0; other <= warp_; ++other)
        change += piece_.scores[warp_][other] * piece_.gradients[other][at];
      standard[own] = piece_.results[warp_][at] - arguments_.steps[place_ + warp_] * change;
    });
    standardize(standard);
    float* output = arguments_.inputs.output + (first_ + warp_) * width_ + head_ * depth_;
    for_own([&](int own, int at) {
      output[at] = piece_.queries[warp_][at] + standard[own] * norm_[at] + norm_[depth_ + at];
    });
  }

  __device__ void update(float* new_weights, float* new_sums) {
    const bool ends_batch = place_ + count_ == arguments_.batch;
    const float step = ends_batch ? arguments_.steps[arguments_.batch - 1] : 0;
    for (int index = threadIdx.x; index < (depth_ + 1) * depth_; index += kTttThreads) {
      const float weight = weights_[index];
      float sum = sums_ != nullptr ? sums_[index] : 0;
      for (int row = 0; row < count_; ++row)
        sum += piece_.keys[row][index / depth_] * piece_.gradients[row][index % depth_];
      new_sums[index] = sum;
      new_weights[index] = weight - step * sum;
    }
    weights_ = new_weights;
    sums_ = new_sums;
    place_ = ends_batch ? 0 : place_ + count_;
  }

  const TttLinearArguments& arguments_;
  Piece& piece_;
  const int lane_ = threadIdx.x % kWarpSize;
  const int warp_ = threadIdx.x / kWarpSize;
  const int depth_ = arguments_.depth;
  const int width_ = arguments_.heads * depth_;
  const int head_;
  const float* const norm_;
  const float* weights_;
  const float* sums_;  // Null for zeros.
  int first_;          // These three are the piece's.
  int count_;
  int place_;
};

// `thread` is one of so many.
__device__ inline void clear_padding(const SlotInputs& inputs, int width, int thread, int threads) {
  for (int at = inputs.starts[inputs.sequence_count] * width + thread; at < inputs.tokens * width;
       at += threads)
    inputs.output[at] = 0;
}

__device__ inline void learn_linear(const TttLinearArguments& arguments) {
  __shared__ Piece piece;
  const int index = blockIdx.x / arguments.heads;
  const int head = blockIdx.x % arguments.heads;
  admit_next_kernel();
  await_earlier_kernels();
  if (index == arguments.inputs.sequence_count) {
    return clear_padding(arguments.inputs, arguments.heads * arguments.depth,
                         head * kTttThreads + threadIdx.x, arguments.heads * kTttThreads);
  }
  const SlotSequence sequence(arguments.inputs, index);
  if (sequence.begin < sequence.end) TttHead(arguments, head, piece).run(sequence);
}

// A warp keeps one row of W in its registers while all the sequence's tokens pass. A slot is W.
template <int kOwn>
__device__ inline void learn_row(const BitTttArguments& arguments) {
  const SlotInputs& inputs = arguments.inputs;
  const int depth = inputs.width;
  const int lane = threadIdx.x % kWarpSize;
  const int index = thread_number() / kWarpSize / depth;
  const int row = thread_number() / kWarpSize % depth;
  admit_next_kernel();
  await_earlier_kernels();
  if (index == inputs.sequence_count) clear_padding(inputs, depth, row * kWarpSize + lane, depth * kWarpSize);
  if (index >= inputs.sequence_count) return;
  const SlotSequence sequence(inputs, index);
  if (sequence.begin == sequence.end) return;

  const auto for_own = [&](auto visit) {
#pragma unroll
    for (int own = 0; own < kOwn; ++own) {
      if (own * kWarpSize + lane < depth) visit(own, own * kWarpSize + lane);
    }
  };
  float weights[kOwn] = {};
  if (sequence.source != nullptr)
    for_own([&](int own, int at) { weights[own] = sequence.source[row * depth + at]; });
  for (int token = sequence.begin; token < sequence.end; ++token) {
    float x[kOwn] = {};
    float squares = 0;
    float product = 0;
    for_own([&](int own, int at) {
      x[own] = inputs.x[token * depth + at];
      squares += x[own] * x[own];
      product += x[own] * weights[own];
    });
    const float factor = 1 / (sqrtf(sum_lanes(squares)) + arguments.epsilon);
    const float result = sum_lanes(product) * factor;
    const float step = arguments.rate * (inputs.x[token * depth + row] * factor - result) * factor;
    for_own([&](int own, int) { weights[own] += step * x[own]; });
    if (lane == 0) inputs.output[token * depth + row] = result;
  }
  for_own([&](int own, int at) { sequence.target[row * depth + at] = weights[own]; });
}

DOPPIO_BOUNDED_KERNEL(ttt_linear, TttLinearArguments, kTttThreads, 1, learn_linear)
DOPPIO_KERNEL(bit_ttt_256, BitTttArguments, learn_row<256 / kWarpSize>)
DOPPIO_KERNEL(bit_ttt_1024, BitTttArguments, learn_row<1024 / kWarpSize>)

}  // namespace doppio::cuda
