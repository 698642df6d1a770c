// doppio.Resample along an axis that has whole lines after it, as a channels-last image's have.
#include "backends/cpu/plain/walk.h"
#include "backends/cpu/tuned/tuned.h"

namespace doppio::cpu::tuned {

Kernel bind_resample(const Binding& binding) {
  constexpr int64_t kLeastLine = 4;
  const Operand& input = binding.input(0);
  const Operand& indices = binding.input(1);
  const plain::Lanes source(input.shape, normalize_axis(binding.attributes().integer("axis"), input.rank()));
  if (input.dtype != DType::kFloat32 || binding.input(2).dtype != DType::kFloat32 ||
      indices.dtype != DType::kInt64 || indices.size() == 0 || source.inner < kLeastLine)
    return {};
  for (const int64_t index : indices.constant.to_integers()) {
    if (index < 0 || index >= source.length) return {};
  }

  const auto run = [source, length = indices.shape[0], taps = indices.shape[1]](const Frame& frame) {
    frame.threads.for_ranges(source.outer * length, source.inner * taps / 2, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        const int64_t first_tap = line % length * taps;
        table().blend_lines({source.inner, taps,
                             frame.input<float>(0) + line / length * source.length * source.inner,
                             frame.input<int64_t>(1) + first_tap, frame.input<float>(2) + first_tap,
                             frame.output<float>() + line * source.inner});
      }
    });
  };
  return {"resample_lines", run};
}

}  // namespace doppio::cpu::tuned
