// A depthwise convolution has no long sum for a dot product to help with, so it multiplies in float.
#include "backends/cpu/tuned/geometry.h"
#include "backends/cpu/tuned/quantized_operands.h"

namespace doppio::cpu::tuned {

Kernel bind_quantized_depthwise(const Binding& binding, const Geometry& geometry) {
  if (!has_simple_epilogue(binding)) return {};
  const ColumnParameters parameters(binding, geometry.channels);
  const std::vector<float> stored = binding.input(1).constant.to_floats();
  std::vector<float> weights(stored.size());
  for (int64_t channel = 0; channel < geometry.channels; ++channel) {
    for (int64_t tap = 0; tap < geometry.taps(); ++tap) {
      const float centered =
          stored[channel * geometry.taps() + tap] - static_cast<float>(parameters.zeros[channel]);
      weights[tap * geometry.channels + channel] = centered * parameters.scales[channel];
    }
  }

  const auto run = [weights, runs = WindowRuns(geometry), ends = QuantizedEnds(binding)](const Frame& frame) {
    const kernels::QuantizedDepthwise convolution = {weights.data(), ends.epilogue().at(frame, 0, 0),
                                                     ends.input(frame), ends.output(frame),
                                                     ends.writes_bytes()};
    runs.visit(frame, [&](const kernels::WindowRun& pixels, int64_t) {
      table().quantized_depthwise(pixels, convolution);
    });
  };
  return {.name = "int8_depthwise", .run = run, .captured = kQuantizedWeightInputs};
}

}  // namespace doppio::cpu::tuned
