// The operators of graph/operators/ttt.h.
#include "graph/operators/ttt.h"

#include "backends/cpu/slots.h"
#include "backends/cpu/tuned/flush_subnormals.h"
#include "backends/cpu/tuned/language.h"
#include "backends/cpu/tuned/panel_matrix.h"
#include "kernels/cpu/ttt_table.h"

namespace doppio::cpu::tuned {
namespace {

void learn_head(const TttLinear& op, const Frame& frame, const SlotSequence& sequence, int64_t head,
                float* scratch) {
  const int64_t tokens = sequence.end - sequence.begin;
  const int64_t width = op.width();
  const int64_t size = op.matrix_size();
  const float* source = sequence.source != nullptr ? sequence.source + 2 * head * size : nullptr;
  [[maybe_unused]] const FlushSubnormals flush;
  language_table().ttt().learn_linear(
      {.tokens = tokens,
       .piece = tokens > kStreamedRows ? kernels::TttLinearHead::kLongestPiece : 1,
       .place = std::max(frame.input<int32_t>(op.kPositions)[sequence.begin], 0) % op.batch,
       .batch = op.batch,
       .depth = op.depth,
       .width = width,
       .x = frame.input<float>(SlotOperator::kX) + 3 * sequence.begin * width + head * op.depth,
       .hidden = frame.input<float>(op.kHidden) + sequence.begin * width,
       .rate_weights = frame.input<float>(op.kRateWeights) + head * width,
       .rate_bias = frame.input<float>(op.kRateBiases)[head],
       .rate = op.rate,
       .epsilon = op.kEpsilon,
       .norm = frame.input<float>(op.kNorm) + 2 * head * op.depth,
       .steps = frame.input<float>(op.kSteps),
       .turns = frame.input<float>(op.kTurns),
       .weights = source != nullptr ? source : frame.input<float>(op.kInitial) + head * size,
       .sums = source != nullptr ? source + size : nullptr,
       .target = sequence.target + 2 * head * size,
       .output = frame.output<float>() + sequence.begin * width + head * op.depth,
       .scratch = scratch});
}

}  // namespace

Kernel bind_ttt_linear(const Binding& binding) {
  const TttLinear op = TttLinear::read(binding.attributes());
  const int64_t scratch = kernels::ttt_linear_scratch(op.depth);
  const auto run = [op, scratch, shape = binding.output().shape,
                    sequences = binding.input(SlotOperator::kSlots).shape[0]](const Frame& frame) {
    clear_padding(frame, sequences, shape);
    frame.threads.for_each(op.heads * sequences, [&](int64_t task, int worker) {
      const SlotSequence sequence(frame, task % sequences, op.state_size());
      if (sequence.target == nullptr) return;
      learn_head(op, frame, sequence, task / sequences,
                 reinterpret_cast<float*>(frame.scratch) + worker * scratch);
    });
  };
  return {"ttt_linear", run, binding.threads().count() * scratch * sizeof(float)};
}

// A slot is W.
Kernel bind_bit_ttt(const Binding& binding) {
  constexpr int64_t kRowsInTask = 16;
  const auto run = [op = BitTtt::read(binding.attributes()), shape = binding.output().shape,
                    sequences = binding.input(SlotOperator::kSlots).shape[0]](const Frame& frame) {
    clear_padding(frame, sequences, shape);
    const int64_t tokens = frame.input<int32_t>(SlotOperator::kStarts)[sequences];
    auto* units = reinterpret_cast<float*>(frame.scratch);
    frame.threads.for_ranges(tokens, op.depth, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin * op.depth; at < end * op.depth; at += op.depth)
        language_table().ttt().scale_to_unit(frame.input<float>(SlotOperator::kX) + at, op.depth, op.kEpsilon,
                                             units + at);
    });
    frame.threads.for_each(ceil_div(op.depth, kRowsInTask) * sequences, [&](int64_t task, int) {
      const SlotSequence sequence(frame, task % sequences, op.state_size());
      if (sequence.target == nullptr) return;
      const int64_t first = task / sequences * kRowsInTask;
      [[maybe_unused]] const FlushSubnormals flush;
      language_table().ttt().learn_rows({sequence.end - sequence.begin, op.depth, first,
                                         std::min(first + kRowsInTask, op.depth),
                                         units + sequence.begin * op.depth, op.rate, sequence.source,
                                         sequence.target, frame.output<float>() + sequence.begin * op.depth});
    });
  };
  return {"bit_ttt", run, binding.output().size() * sizeof(float)};
}

}  // namespace doppio::cpu::tuned
