// The layers that keep a state in slots, and doppio.Recurrence.
#include "backends/gpu/recurrent_cell.h"
#include "backends/vulkan/bindings.h"
#include "graph/operators/ttt.h"

namespace doppio::vulkan {
namespace {

// For slots.glsl.
Shader slot_shader(std::string_view file, int threads, const Binding& binding) {
  using Op = SlotOperator;
  return Shader(file, threads)
      .pointer("x", Pointer::input(binding, Op::kX))
      .pointer("state", Pointer::input(binding, Op::kState))
      .pointer("starts", Pointer::input(binding, Op::kStarts))
      .pointer("slots", Pointer::input(binding, Op::kSlots))
      .pointer("result", Pointer::output())
      .number("state_size", binding.input(Op::kState).shape[1])
      .number("tokens", binding.output().shape[0])
      .number("sequence_count", binding.input(Op::kSlots).shape[0]);
}

}  // namespace

Kernel bind_short_convolution(const Target& target, const Binding& binding) {
  using Op = ShortConvolution;
  const int64_t taps = binding.input(Op::kWeight).shape[0];
  const Shape& shape = binding.output().shape;
  Shader shader = slot_shader("short_convolution", kUsualThreads, binding);
  shader.define("TAPS", taps)
      .define("HAS_SILU", binding.attributes().flag("silu"))
      .pointer("sequences", Pointer::input(binding, Op::kSequences))
      .pointer("weight", Pointer::input(binding, Op::kWeight))
      .pointer("bias", Pointer::input(binding, Op::kBias))
      .divisor("width", shape[1]);
  Launches launches(target);
  launches.add_for_each(shader, (shape[0] + binding.input(Op::kSlots).shape[0] * (taps - 1)) * shape[1]);
  return std::move(launches).finish("short_convolution");
}

Kernel bind_gated_recurrence(const Target& target, const Binding& binding) {
  using Op = GatedRecurrence;
  constexpr int kThreads = 128;
  const Op op = Op::read(binding.attributes());
  const int lanes = std::min(target.can.subgroup_size, 8);
  const int64_t values = op.heads * op.value_depth;
  const int64_t blocks = ceil_div(values * lanes, kThreads);
  Shader shader = slot_shader("gated_recurrence", kThreads, binding);
  shader.define("LANES", lanes)
      .define("KEY_DEPTH", op.key_depth)
      .define("KEY_UNIT", unit_for(op.key_depth | values))
      .define("IS_DELTA", op.is_delta)
      .define("IS_TILED", op.is_tiled)
      .pointer("gates", Pointer::input(binding, Op::kGates))
      .pointer("rates", Pointer::input(binding, Op::kRates))
      .pointer("step_bias", Pointer::input(binding, Op::kStepBias))
      .pointer("skip", Pointer::input(binding, Op::kSkip))
      .number("heads", op.heads)
      .number("groups", op.groups)
      .number("value_depth", op.value_depth)
      .number("values", values)
      .number("width", op.width())
      .number("first_key", op.first_key())
      .number("first_query", op.first_query())
      .number("first_value", op.first_value())
      .real("least_squares", Op::kLeastSquares)
      .divisor("blocks", blocks);
  Launches launches(target);
  launches.add(shader, blocks * (binding.input(SlotOperator::kSlots).shape[0] + 1),
               16 * static_cast<double>(binding.output().size() * op.key_depth));
  return std::move(launches).finish("gated_recurrence");
}

Kernel bind_ttt_linear(const Target& target, const Binding& binding) {
  using Op = TttLinear;
  constexpr int kThreads = 128;
  const Op op = Op::read(binding.attributes());
  const int lanes = std::min(target.can.subgroup_size, 8);
  // A token has four rows in shared memory, and a row of scores. One more is left for block.glsl.
  const int64_t token_bytes = (4 * (op.depth + 1) + kThreads / lanes) * int64_t{sizeof(float)};
  Shader shader = slot_shader("ttt_linear", kThreads, binding);
  shader.define("LANES", lanes)
      .define("DEPTH", op.depth)
      .define("PIECE", std::min<int64_t>(kThreads / lanes, target.can.shared_bytes / token_bytes - 1))
      .pointer("positions", Pointer::input(binding, Op::kPositions))
      .pointer("hidden", Pointer::input(binding, Op::kHidden))
      .pointer("rate_weights", Pointer::input(binding, Op::kRateWeights))
      .pointer("rate_biases", Pointer::input(binding, Op::kRateBiases))
      .pointer("initial", Pointer::input(binding, Op::kInitial))
      .pointer("norm", Pointer::input(binding, Op::kNorm))
      .pointer("steps", Pointer::input(binding, Op::kSteps))
      .pointer("turns", Pointer::input(binding, Op::kTurns))
      .number("width", op.width())
      .number("batch", op.batch)
      .real("rate", op.rate)
      .real("epsilon", Op::kEpsilon)
      .divisor("heads", op.heads);
  Launches launches(target);
  launches.add(shader, op.heads * (binding.input(SlotOperator::kSlots).shape[0] + 1),
               64 * static_cast<double>(binding.output().size() * op.depth));
  return std::move(launches).finish("ttt_linear");
}

Kernel bind_bit_ttt(const Target& target, const Binding& binding) {
  constexpr int kThreads = 128;
  const BitTtt op = BitTtt::read(binding.attributes());
  const int lanes = std::min(target.can.subgroup_size, 32);
  const int64_t blocks = ceil_div(op.depth * lanes, kThreads);
  Shader shader = slot_shader("bit_ttt", kThreads, binding);
  shader.define("LANES", lanes)
      .define("DEPTH", op.depth)
      .real("rate", op.rate)
      .real("epsilon", BitTtt::kEpsilon)
      .divisor("blocks", blocks);
  Launches launches(target);
  launches.add(shader, blocks * (binding.input(SlotOperator::kSlots).shape[0] + 1),
               16 * static_cast<double>(binding.output().size() * op.depth));
  return std::move(launches).finish("bit_ttt");
}

// It has a launch for each step.
Kernel bind_recurrence(const Target& target, const Binding& binding) {
  using enum gpu::RecurrenceInput;
  const Shape& shape = binding.output().shape;
  if (!gpu::has_usual_cell(binding) || shape[0] == 0) return {};
  const int64_t states = element_count(shape, 1, binding.output().rank());
  const int64_t gates = binding.attributes().integer("gates");
  const auto output = [&](size_t index) {
    return index < binding.outputs().size() ? Pointer::output(index) : Pointer();
  };

  Launches launches(target);
  Shader shader("recurrence", kUsualThreads);
  shader.define("GATES", gates)
      .pointer("projected", Pointer::input(binding, kProjected))
      .pointer("weights", Pointer::input(binding, kWeights))
      .pointer("biases", Pointer::input(binding, kBiases))
      .pointer("lengths", Pointer::input(binding, kLengths))
      .pointer("first_hidden", Pointer::input(binding, kHidden))
      .pointer("first_cell", Pointer::input(binding, kCell))
      .pointer("result", output(0))
      .pointer("last_hidden", output(1))
      .pointer("last_cell", output(2))
      .pointer("cells", launches.scratch(states))
      .number("steps", shape[0])
      .number("directions", shape[1])
      .number("batch", shape[2])
      .number("hidden", shape[3])
      .number("is_reversed", binding.attributes().string("direction", "") == "reverse")
      .reports(describe(binding.node()) + '\0');
  launches.add(shader.number("done", 0), ceil_div(states * target.can.subgroup_size, kUsualThreads),
               64 * static_cast<double>(states * gates * shape[3]));
  launches.repeat_last(shape[0]);
  return std::move(launches).finish("recurrence");
}

}  // namespace doppio::vulkan
