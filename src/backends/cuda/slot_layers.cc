// The operators of graph/operators/slots.h and ttt.h.
#include "backends/cuda/bindings.h"
#include "graph/operators/ttt.h"
#include "kernels/cuda/ttt_arguments.h"

namespace doppio::cuda {
namespace {

SlotInputs describe_slots(const Binding& binding) {
  SlotInputs inputs = {};
  inputs.tokens = static_cast<int>(binding.output().shape[0]);
  inputs.sequence_count = static_cast<int>(binding.input(SlotOperator::kSlots).shape[0]);
  inputs.width = static_cast<int>(binding.input(SlotOperator::kX).shape[1]);
  inputs.state_size = static_cast<int>(binding.input(SlotOperator::kState).shape[1]);
  if (inputs.sequence_count == 0) reject("there are no sequences");
  return inputs;
}

void point_into(const Frame& frame, SlotInputs& inputs) {
  inputs.x = frame.input<float>(SlotOperator::kX);
  inputs.state = reinterpret_cast<float*>(frame.state(SlotOperator::kState));
  inputs.sequences = frame.input<int>(SlotOperator::kSequences);
  inputs.starts = frame.input<int>(SlotOperator::kStarts);
  inputs.slots = frame.input<int>(SlotOperator::kSlots);
  inputs.output = frame.output<float>();
}

}  // namespace

Kernel bind_short_convolution(const Target& target, const Binding& binding) {
  ShortConvolutionArguments planned = {};
  planned.inputs = describe_slots(binding);
  planned.channels = divisor_of(planned.inputs.width);
  planned.taps = static_cast<int>(binding.input(ShortConvolution::kWeight).shape[0]);
  planned.has_silu = binding.attributes().flag("silu");
  const Launch launch = overlapping(launch_for(target.gpu, "short_convolution", binding.output().size()));
  const auto run = [=](const Frame& frame) {
    ShortConvolutionArguments arguments = planned;
    point_into(frame, arguments.inputs);
    arguments.weights = frame.input<float>(ShortConvolution::kWeight);
    arguments.bias = frame.input<float>(ShortConvolution::kBias);
    CudaStream::of(frame).launch(launch, &arguments);
  };
  return {.name = "short_convolution", .run = run};
}

Kernel bind_gated_recurrence(const Target& target, const Binding& binding) {
  using Op = GatedRecurrence;
  const Op op = Op::read(binding.attributes());
  if (op.key_depth > kDeepestKey || op.key_depth % kVectorWidth != 0 || op.value_depth % kVectorWidth != 0)
    return {};

  GatedRecurrenceArguments planned = {};
  planned.inputs = describe_slots(binding);
  planned.heads = static_cast<int>(op.heads);
  planned.groups = static_cast<int>(op.groups);
  planned.key_depth = static_cast<int>(op.key_depth);
  planned.value_depth = static_cast<int>(op.value_depth);
  planned.first_query = static_cast<int>(op.first_query());
  planned.first_key = static_cast<int>(op.first_key());
  planned.first_value = static_cast<int>(op.first_value());
  planned.least_squares = Op::kLeastSquares;
  planned.is_delta = op.is_delta;
  planned.is_tiled = op.is_tiled;

  const int64_t term_count = planned.inputs.tokens * op.heads;
  const int64_t columns = planned.inputs.sequence_count * op.heads * op.value_depth;
  const Launch prepare = overlapping(launch_for(target.gpu, "prepare_recurrence", term_count * kWarpSize));
  const Launch recur = overlapping(launch_for(target.gpu, "gated_recurrence", columns * kLanesPerColumn));
  const auto run = [=](const Frame& frame) {
    GatedRecurrenceArguments arguments = planned;
    point_into(frame, arguments.inputs);
    arguments.gates = frame.input<float>(Op::kGates);
    arguments.rates = frame.input<float>(Op::kRates);
    arguments.step_bias = frame.input<float>(Op::kStepBias);
    arguments.skip = frame.input<float>(Op::kSkip);
    arguments.terms = reinterpret_cast<TokenTerms*>(frame.scratch);
    CudaStream::of(frame).launch(prepare, &arguments);
    CudaStream::of(frame).launch(recur, &arguments);
  };
  return {.name = "gated_recurrence", .run = run, .scratch_bytes = term_count * sizeof(TokenTerms)};
}

Kernel bind_ttt_linear(const Target& target, const Binding& binding) {
  using Op = TttLinear;
  static_assert(Op::kDeepest == kDeepestTttHead);
  const Op op = Op::read(binding.attributes());
  TttLinearArguments planned = {};
  planned.inputs = describe_slots(binding);
  planned.heads = static_cast<int>(op.heads);
  planned.depth = static_cast<int>(op.depth);
  planned.batch = static_cast<int>(op.batch);
  planned.rate = op.rate;
  planned.epsilon = Op::kEpsilon;

  const Launch launch = overlapping_launch(target.gpu, "ttt_linear",
                                           (planned.inputs.sequence_count + 1) * op.heads, kTttThreads);
  const auto run = [=](const Frame& frame) {
    TttLinearArguments arguments = planned;
    point_into(frame, arguments.inputs);
    arguments.positions = frame.input<int>(Op::kPositions);
    arguments.hidden = frame.input<float>(Op::kHidden);
    arguments.rate_weights = frame.input<float>(Op::kRateWeights);
    arguments.rate_biases = frame.input<float>(Op::kRateBiases);
    arguments.initial = frame.input<float>(Op::kInitial);
    arguments.norm = frame.input<float>(Op::kNorm);
    arguments.steps = frame.input<float>(Op::kSteps);
    arguments.turns = frame.input<float>(Op::kTurns);
    CudaStream::of(frame).launch(launch, &arguments);
  };
  return {.name = "ttt_linear", .run = run};
}

Kernel bind_bit_ttt(const Target& target, const Binding& binding) {
  constexpr int64_t kShortRow = 256;
  const BitTtt op = BitTtt::read(binding.attributes());
  const BitTttArguments planned = {describe_slots(binding), op.rate, BitTtt::kEpsilon};
  const std::string name = text("bit_ttt_{}", op.depth <= kShortRow ? kShortRow : BitTtt::kDeepest);
  const Launch launch =
      overlapping(launch_for(target.gpu, name, (planned.inputs.sequence_count + 1) * op.depth * kWarpSize));
  const auto run = [=](const Frame& frame) {
    BitTttArguments arguments = planned;
    point_into(frame, arguments.inputs);
    CudaStream::of(frame).launch(launch, &arguments);
  };
  return {.name = "bit_ttt", .run = run};
}

}  // namespace doppio::cuda
