// Short convolutions, linear recurrences and test-time training.
#include "gpu_test.h"
#include "graph/operators/ttt.h"

namespace doppio::agreement {
namespace {

using Counts = std::vector<int32_t>;

class GpuSlots : public Gpu {
 protected:
  // Three sequences take turns with two slots each, on the GPU and on the CPU. A step's last count is
  // padding.
  void expect_steps(const Network& network, int64_t width, int64_t state_size,
                    const std::function<Inputs(const Counts& positions)>& own) {
    Counts lengths(3);
    Counts sources = {-1, -1, -1};
    std::unique_ptr<Session> device;
    std::unique_ptr<Session> host;
    for (const Counts& step :
         std::vector<Counts>{{37, 1, 0, 4}, {1, 1, 1, 0}, {0, 2, 70, 3}, {1, 1, 1, 0}, {1, 0, 0, 0}}) {
      SCOPED_TRACE(testing::PrintToString(step));
      Counts sequences;
      Counts positions;
      Counts starts = {0};
      Counts slots;
      for (int32_t sequence = 0; sequence < 3; ++sequence) {
        sequences.resize(sequences.size() + step[sequence], sequence);
        while (positions.size() < sequences.size()) positions.push_back(lengths[sequence]++);
        starts.push_back(static_cast<int32_t>(sequences.size()));
        const int32_t target = step[sequence] == 0             ? -1
                               : sources[sequence] == sequence ? sequence + 3
                                                               : sequence;
        slots.insert(slots.end(), {sources[sequence], target});
        if (target >= 0) sources[sequence] = target;
      }
      sequences.resize(sequences.size() + step.back(), 0);
      positions.resize(sequences.size(), -1);
      Inputs inputs = {random(kFloat, {std::ssize(sequences), width}), state(kFloat, {6, state_size}),
                       Tensor::from(sequences), Tensor::from(starts), Tensor::from(slots, {3, 2})};
      for (const Input& input : own(positions)) inputs.push_back(input);
      if (!device) {
        run(network, inputs);
        device = load(network, inputs, options_);
        host = load(network, inputs, {.reference = true});
      }
      expect_close(device->run(variables(inputs))[0], host->run(variables(inputs))[0], 1e-5);
    }
  }
};

TEST_F(GpuSlots, AConvolutionContinuesEachSequence) {
  for (const int64_t taps : {2, 4}) {
    expect_steps(single("doppio.ShortConvolution", {{"silu", int{taps == 4}}}), 45, (taps - 1) * 45,
                 [&](const Counts&) -> Inputs {
                   return {constant(random(kFloat, {taps, 45})), random(kFloat, {45})};
                 });
  }
}

TEST_F(GpuSlots, BothRecurrencesContinueEachSequence) {
  for (const GatedRecurrence& op :
       {GatedRecurrence{true, 4, 2, 128, 128, true}, GatedRecurrence{true, 6, 2, 20, 12},
        GatedRecurrence{false, 8, 2, 128, 64}}) {
    expect_steps(single("doppio.GatedRecurrence", op.write()), op.width(), op.state_size(),
                 [&](const Counts& positions) -> Inputs {
                   return {random(kFloat, {std::ssize(positions), op.gate_count()}),
                           random(kFloat, {op.heads}, -1, 0), random(kFloat, {op.heads}),
                           op.is_delta ? Input() : Input(random(kFloat, {op.heads}))};
                 });
  }
}

TEST_F(GpuSlots, TttLinearContinuesEachSequence) {
  for (const TttLinear& op :
       {TttLinear{2, 128, 16, 0.01F}, TttLinear{3, 22, 21, 0.05F}, TttLinear{1, 64, 1, 0.01F}}) {
    const Inputs weights = {random(kFloat, {op.heads, op.width()}),
                            random(kFloat, {op.heads}),
                            random(kFloat, {op.heads, op.depth + 1, op.depth}),
                            random(kFloat, {op.heads, 2, op.depth}),
                            random(kFloat, {op.batch}, 0, 1),
                            random(kFloat, {op.batch, op.depth})};
    expect_steps(
        single("doppio.TttLinear", op.write()), 3 * op.width(), op.state_size(),
        [&](const Counts& positions) {
          Inputs inputs = {Tensor::from(positions), random(kFloat, {std::ssize(positions), op.width()})};
          inputs.insert(inputs.end(), weights.begin(), weights.end());
          return inputs;
        });
  }
}

TEST_F(GpuSlots, BitTttContinuesEachSequence) {
  for (const BitTtt& op : {BitTtt{37, 0.9F}, BitTtt{300, 0.1F}})
    expect_steps(single("doppio.BitTtt", op.write()), op.depth, op.state_size(),
                 [](const Counts&) { return Inputs(); });
}

}  // namespace
}  // namespace doppio::agreement
