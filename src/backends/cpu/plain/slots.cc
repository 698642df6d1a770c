// The operators of graph/operators/slots.h.
#include "backends/cpu/slots.h"

#include <numeric>

#include "backends/cpu/plain/families.h"

namespace doppio::cpu::plain {
namespace {

// A slot is the latest rows of the input, the oldest first.
void convolve_sequence(const Frame& frame, int64_t index, int64_t taps, int64_t width, bool has_silu) {
  using Op = ShortConvolution;
  const SlotSequence sequence(frame, index, (taps - 1) * width);
  std::vector<float> rows((taps - 1) * width);
  if (sequence.source != nullptr) std::copy_n(sequence.source, rows.size(), rows.begin());
  for (int64_t token = sequence.begin; token < sequence.end; ++token) {
    const float* x = frame.input<float>(Op::kX) + token * width;
    rows.insert(rows.end(), x, x + width);
    for (int64_t channel = 0; channel < width; ++channel) {
      double sum = frame.input<float>(Op::kBias) != nullptr ? frame.input<float>(Op::kBias)[channel] : 0;
      for (int64_t at = channel; at < taps * width; at += width)
        sum += rows[at] * frame.input<float>(Op::kWeight)[at];
      frame.output<float>()[token * width + channel] =
          static_cast<float>(has_silu ? sum / (1 + std::exp(-sum)) : sum);
    }
    rows.erase(rows.begin(), rows.begin() + width);
  }
  if (sequence.target != nullptr) std::copy(rows.begin(), rows.end(), sequence.target);
}

Kernel bind_plain_convolution(const Binding& binding) {
  const auto run = [shape = binding.output().shape, sequences = binding.input(SlotOperator::kSlots).shape[0],
                    taps = binding.input(ShortConvolution::kWeight).shape[0],
                    has_silu = binding.attributes().flag("silu")](const Frame& frame) {
    clear_padding(frame, sequences, shape);
    frame.threads.for_each(
        sequences, [&](int64_t index, int) { convolve_sequence(frame, index, taps, shape[1], has_silu); });
  };
  return {.name = "short_convolution_plain", .run = run};
}

std::vector<double> key_or_query(const GatedRecurrence& op, const float* first, double length) {
  std::vector<double> x(first, first + op.key_depth);
  const double factor =
      length / std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), double{op.kLeastSquares}));
  for (double& number : x) number *= op.is_delta ? factor : 1;
  return x;
}

// A slot is [head,value,key], so each of a head's values has a row of its own.
void recur_head(const GatedRecurrence& op, const Frame& frame, const SlotSequence& sequence, int64_t head) {
  for (int64_t column = head * op.value_depth; column < (head + 1) * op.value_depth; ++column) {
    std::vector<double> state(op.key_depth);
    if (sequence.source != nullptr)
      std::copy_n(sequence.source + column * op.key_depth, op.key_depth, state.begin());
    for (int64_t token = sequence.begin; token < sequence.end; ++token) {
      const float* x = frame.input<float>(SlotOperator::kX) + token * op.width();
      const float* group = x + op.group_of(head) * op.key_depth;
      const std::vector<double> key = key_or_query(op, group + op.first_key(), 1);
      const std::vector<double> query =
          key_or_query(op, group + op.first_query(), 1 / std::sqrt(op.key_depth));
      const Gates gates(op, frame, token, head);
      const double value = x[op.first_value() + column];

      for (double& number : state) number *= gates.decay;
      const double known = op.is_delta ? std::inner_product(key.begin(), key.end(), state.begin(), 0.0) : 0;
      for (int64_t row = 0; row < op.key_depth; ++row)
        state[row] += key[row] * gates.strength * (value - known);
      const double skipped =
          frame.input(op.kSkip) != nullptr ? frame.input<float>(op.kSkip)[head] * value : 0;
      frame.output<float>()[token * op.heads * op.value_depth + column] =
          static_cast<float>(std::inner_product(query.begin(), query.end(), state.begin(), skipped));
    }
    if (sequence.target != nullptr)
      std::copy(state.begin(), state.end(), sequence.target + column * op.key_depth);
  }
}

Kernel bind_plain_recurrence(const Binding& binding) {
  const auto run = [op = GatedRecurrence::read(binding.attributes()), shape = binding.output().shape,
                    sequences = binding.input(SlotOperator::kSlots).shape[0]](const Frame& frame) {
    clear_padding(frame, sequences, shape);
    frame.threads.for_each(sequences * op.heads, [&](int64_t task, int) {
      recur_head(op, frame, {frame, task / op.heads, op.state_size()}, task % op.heads);
    });
  };
  return {.name = "gated_recurrence_plain", .run = run};
}

constexpr Entry kSlotEntries[] = {
    {"doppio.GatedRecurrence", bind_plain_recurrence},
    {"doppio.ShortConvolution", bind_plain_convolution},
};

}  // namespace

Family slots() { return kSlotEntries; }

}  // namespace doppio::cpu::plain
