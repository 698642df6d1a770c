// The operators of graph/operators/slots.h.
#include "backends/cpu/slots.h"
#include "backends/cpu/tuned/flush_subnormals.h"
#include "backends/cpu/tuned/language.h"
#include "backends/cpu/tuned/panel_matrix.h"

namespace doppio::cpu::tuned {
namespace {

constexpr int64_t kMostTaps = 16;

// A slot is the latest rows of the input, the oldest first.
void convolve_token(const Frame& frame, int64_t token, int64_t taps, int64_t width, bool has_silu) {
  using Op = ShortConvolution;
  const SlotSequence sequence(frame, frame.input<int32_t>(Op::kSequences)[token], (taps - 1) * width);
  const float* rows[kMostTaps];
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t place = token - sequence.begin + tap;
    const float* kept =
        sequence.source != nullptr && place < taps - 1 ? sequence.source + place * width : nullptr;
    rows[tap] = place < taps - 1 ? kept : frame.input<float>(Op::kX) + (token + tap + 1 - taps) * width;
  }
  language_table().convolve_token({taps, width, rows, frame.input<float>(Op::kWeight),
                                   frame.input<float>(Op::kBias), has_silu,
                                   frame.output<float>() + token * width});
  for (int64_t tap = 1; token + 1 == sequence.end && tap < taps; ++tap) {
    float* target = sequence.target + (tap - 1) * width;
    rows[tap] != nullptr ? std::copy_n(rows[tap], width, target) : std::fill_n(target, width, 0.0F);
  }
}

// `terms` has room for each of the sequence's tokens.
void recur_head(const GatedRecurrence& op, const Frame& frame, const SlotSequence& sequence, int64_t head,
                kernels::TokenTerms* terms) {
  const float* x = frame.input<float>(SlotOperator::kX) + sequence.begin * op.width();
  const float* keys = x + op.first_key() + op.group_of(head) * op.key_depth;
  const float* queries = x + op.first_query() + op.group_of(head) * op.key_depth;
  const auto scale_of = [&](const float* first, int64_t shrinking) {
    if (!op.is_delta) return 1.0F;
    const float squares = language_table().sum_of_squares(first, op.key_depth) + op.kLeastSquares;
    return 1 / std::sqrt(squares * static_cast<float>(shrinking));
  };
  const int64_t tokens = sequence.end - sequence.begin;
  for (int64_t token = 0; token < tokens; ++token) {
    const Gates gates(op, frame, sequence.begin + token, head);
    terms[token] = {gates.decay, gates.strength, scale_of(keys + token * op.width(), 1),
                    scale_of(queries + token * op.width(), op.key_depth)};
  }

  const int64_t offset = head * op.key_depth * op.value_depth;
  const int64_t output_stride = op.heads * op.value_depth;
  [[maybe_unused]] const FlushSubnormals flush;
  language_table().recur(
      {op.is_delta, tokens, op.key_depth, op.value_depth, queries, keys,
       x + op.first_value() + head * op.value_depth, op.width(), op.width(), op.width(), terms,
       frame.input(op.kSkip) != nullptr ? frame.input<float>(op.kSkip)[head] : 0,
       sequence.source != nullptr ? sequence.source + offset : nullptr, sequence.target + offset,
       frame.output<float>() + sequence.begin * output_stride + head * op.value_depth, output_stride});
}

}  // namespace

Kernel bind_short_convolution(const Binding& binding) {
  const int64_t taps = binding.input(ShortConvolution::kWeight).shape[0];
  if (taps > kMostTaps) return {};
  const auto run = [taps, shape = binding.output().shape,
                    sequences = binding.input(SlotOperator::kSlots).shape[0],
                    has_silu = binding.attributes().flag("silu")](const Frame& frame) {
    clear_padding(frame, sequences, shape);
    const int64_t tokens = frame.input<int32_t>(SlotOperator::kStarts)[sequences];
    frame.threads.for_ranges(tokens, taps * shape[1], [&](int64_t begin, int64_t end) {
      for (int64_t token = begin; token < end; ++token)
        convolve_token(frame, token, taps, shape[1], has_silu);
    });
  };
  return {"short_convolution", run};
}

Kernel bind_gated_recurrence(const Binding& binding) {
  const Shape& shape = binding.output().shape;
  const auto run = [shape, op = GatedRecurrence::read(binding.attributes()),
                    sequences = binding.input(SlotOperator::kSlots).shape[0]](const Frame& frame) {
    clear_padding(frame, sequences, shape);
    frame.threads.for_each(op.heads * sequences, [&](int64_t task, int worker) {
      const SlotSequence sequence(frame, task % sequences, op.state_size());
      auto* terms = reinterpret_cast<kernels::TokenTerms*>(frame.scratch) + worker * shape[0];
      if (sequence.begin < sequence.end) recur_head(op, frame, sequence, task / sequences, terms);
    });
  };
  return {"gated_recurrence", run, binding.threads().count() * shape[0] * sizeof(kernels::TokenTerms)};
}

}  // namespace doppio::cpu::tuned
