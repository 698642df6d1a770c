// Gather and GatherElements of single floats along the last axis.
#include "backends/cpu/plain/walk.h"
#include "backends/cpu/tuned/tuned.h"

namespace doppio::cpu::tuned {

Kernel bind_last_axis_gather(const Binding& binding) {
  const Operand& data = binding.input(0);
  const Operand& indices = binding.input(1);
  if (data.dtype != DType::kFloat32 || indices.dtype != DType::kInt64 || data.rank() < 2 ||
      data.size() == 0 || indices.size() == 0 ||
      normalize_axis(binding.attributes().integer("axis", 0), data.rank()) != data.rank() - 1)
    return {};
  const bool shares_indices = binding.node().is("Gather");
  if (!shares_indices && !std::equal(data.shape.begin(), data.shape.end() - 1, indices.shape.begin()))
    return {};

  const int64_t size = data.shape.back();
  const int64_t count = shares_indices ? indices.size() : indices.shape.back();
  const auto run = [=, rows = data.size() / size](const Frame& frame) {
    frame.threads.for_ranges(rows, 2 * count, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const float* source = frame.input<float>(0) + row * size;
        const int64_t* places = frame.input<int64_t>(1) + (shares_indices ? 0 : row * count);
        float* target = frame.output<float>() + row * count;
        for (int64_t item = 0; item < count; ++item)
          target[item] = source[plain::resolve_index(places[item], size)];
      }
    });
  };
  return {"gather_floats", run};
}

}  // namespace doppio::cpu::tuned
