// The operators of graph/operators/ttt.h, a token at a time.
#include "graph/operators/ttt.h"

#include <numeric>

#include "backends/cpu/plain/families.h"
#include "backends/cpu/slots.h"

namespace doppio::cpu::plain {
namespace {

using Doubles = std::vector<double>;

double dot_of(const Doubles& left, const Doubles& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

// Gives x a mean of 0 and a variance of 1, and returns the deviation that it had.
double standardize(Doubles& x) {
  const auto count = static_cast<double>(x.size());
  const double mean = std::accumulate(x.begin(), x.end(), 0.0) / count;
  for (double& number : x) number -= mean;
  const double deviation = std::sqrt(dot_of(x, x) / count + TttLinear::kEpsilon);
  for (double& number : x) number /= deviation;
  return deviation;
}

class PlainTttHead {
 public:
  PlainTttHead(const TttLinear& op, const Frame& frame, int64_t head)
      : op_(op),
        frame_(frame),
        head_(head),
        gain_(frame.input<float>(op.kNorm) + 2 * head * op.depth),
        shift_(gain_ + op.depth) {}

  void run(const SlotSequence& sequence) {
    const int64_t size = op_.matrix_size();
    const float* first = sequence.source != nullptr ? sequence.source + 2 * head_ * size
                                                    : frame_.input<float>(op_.kInitial) + head_ * size;
    weights_.assign(first, first + size);
    sums_.assign(size, 0);
    if (sequence.source != nullptr) sums_.assign(first + size, first + 2 * size);
    for (int64_t token = sequence.begin; token < sequence.end; ++token) read(token);
    std::ranges::copy(weights_, sequence.target + 2 * head_ * size);
    std::ranges::copy(sums_, sequence.target + (2 * head_ + 1) * size);
  }

 private:
  Doubles turned(const float* x, int64_t place) const {
    const float* turns = frame_.input<float>(op_.kTurns) + place * op_.depth;
    Doubles result(op_.depth + 1, 1);
    for (int64_t at = 0; at < op_.depth; at += 2) {
      result[at] = double{x[at]} * turns[at] - double{x[at + 1]} * turns[at + 1];
      result[at + 1] = double{x[at + 1]} * turns[at] + double{x[at]} * turns[at + 1];
    }
    return result;
  }

  Doubles times(const Doubles& x, const Doubles& matrix) const {
    Doubles result(op_.depth);
    for (int64_t at = 0; at < op_.matrix_size(); ++at)
      result[at % op_.depth] += x[at / op_.depth] * matrix[at];
    return result;
  }

  // Of the loss, by k W.
  Doubles gradient_of(const Doubles& key, const float* value) const {
    Doubles standard = times(key, weights_);
    const double deviation = standardize(standard);
    Doubles gradient(op_.depth);
    for (int64_t at = 0; at < op_.depth; ++at)
      gradient[at] = gain_[at] * (gain_[at] * standard[at] + shift_[at] - (value[at] - key[at]));
    const auto count = static_cast<double>(op_.depth);
    const double mean = std::accumulate(gradient.begin(), gradient.end(), 0.0) / count;
    const double slope = dot_of(gradient, standard) / count;
    for (int64_t at = 0; at < op_.depth; ++at)
      gradient[at] = (gradient[at] - mean - slope * standard[at]) / deviation;
    return gradient;
  }

  void read(int64_t token) {
    const int64_t width = op_.width();
    const int64_t place = std::max(frame_.input<int32_t>(op_.kPositions)[token], 0) % op_.batch;
    const float* x = frame_.input<float>(SlotOperator::kX) + 3 * token * width + head_ * op_.depth;
    const Doubles query = turned(x, place);
    const Doubles key = turned(x + width, place);
    const Doubles gradient = gradient_of(key, x + 2 * width);
    const float* hidden = frame_.input<float>(op_.kHidden) + token * width;
    const double logit =
        std::inner_product(hidden, hidden + width, frame_.input<float>(op_.kRateWeights) + head_ * width,
                           double{frame_.input<float>(op_.kRateBiases)[head_]});
    const double rate = op_.rate / (1 + std::exp(-logit));

    Doubles updated = weights_;
    for (int64_t at = 0; at < op_.matrix_size(); ++at) {
      sums_[at] = (place > 0 ? sums_[at] : 0) + rate * key[at / op_.depth] * gradient[at % op_.depth];
      updated[at] -= frame_.input<float>(op_.kSteps)[place] * sums_[at];
    }
    Doubles standard = times(query, updated);
    standardize(standard);
    float* result = frame_.output<float>() + token * width + head_ * op_.depth;
    for (int64_t at = 0; at < op_.depth; ++at)
      result[at] = static_cast<float>(query[at] + gain_[at] * standard[at] + shift_[at]);
    if (place + 1 == op_.batch) weights_ = updated;
  }

  const TttLinear& op_;
  const Frame& frame_;
  int64_t head_;
  const float* gain_;
  const float* shift_;
  Doubles weights_;
  Doubles sums_;
};

Kernel bind_plain_ttt_linear(const Binding& binding) {
  const auto run = [op = TttLinear::read(binding.attributes()), shape = binding.output().shape,
                    sequences = binding.input(SlotOperator::kSlots).shape[0]](const Frame& frame) {
    clear_padding(frame, sequences, shape);
    frame.threads.for_each(sequences * op.heads, [&](int64_t task, int) {
      const SlotSequence sequence(frame, task / op.heads, op.state_size());
      if (sequence.target != nullptr) PlainTttHead(op, frame, task % op.heads).run(sequence);
    });
  };
  return {.name = "ttt_linear_plain", .run = run};
}

// A slot is W.
void learn_row(const BitTtt& op, const Frame& frame, const SlotSequence& sequence, int64_t row) {
  Doubles weights(op.depth);
  if (sequence.source != nullptr) std::copy_n(sequence.source + row * op.depth, op.depth, weights.begin());
  for (int64_t token = sequence.begin; token < sequence.end; ++token) {
    const float* x = frame.input<float>(SlotOperator::kX) + token * op.depth;
    Doubles unit(x, x + op.depth);
    const double length = std::sqrt(dot_of(unit, unit)) + BitTtt::kEpsilon;
    for (double& number : unit) number /= length;
    const double result = dot_of(weights, unit);
    frame.output<float>()[token * op.depth + row] = static_cast<float>(result);
    for (int64_t at = 0; at < op.depth; ++at) weights[at] -= op.rate * (result - unit[row]) * unit[at];
  }
  std::ranges::copy(weights, sequence.target + row * op.depth);
}

Kernel bind_plain_bit_ttt(const Binding& binding) {
  const auto run = [op = BitTtt::read(binding.attributes()), shape = binding.output().shape,
                    sequences = binding.input(SlotOperator::kSlots).shape[0]](const Frame& frame) {
    clear_padding(frame, sequences, shape);
    frame.threads.for_each(sequences * op.depth, [&](int64_t task, int) {
      const SlotSequence sequence(frame, task / op.depth, op.state_size());
      if (sequence.target != nullptr) learn_row(op, frame, sequence, task % op.depth);
    });
  };
  return {.name = "bit_ttt_plain", .run = run};
}

constexpr Entry kTttEntries[] = {
    {"doppio.BitTtt", bind_plain_bit_ttt},
    {"doppio.TttLinear", bind_plain_ttt_linear},
};

}  // namespace

Family ttt() { return kTttEntries; }

}  // namespace doppio::cpu::plain
