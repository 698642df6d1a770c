// doppio.MaxPool and doppio.AveragePool.
#include "backends/cpu/tuned/geometry.h"
#include "graph/operators/fused.h"

namespace doppio::cpu::tuned {

Kernel bind_pool(const Binding& binding) {
  const Integers& kernel = binding.attributes().integers("kernel_shape");
  if (kernel.size() > Geometry::kAxes || binding.input(0).size() == 0) return {};
  const Geometry geometry(binding.attributes(), binding.input(0).shape, kernel);
  if (!WindowRuns::suits(geometry)) return {};

  const bool is_maximum = binding.node().is("doppio.MaxPool");
  const bool counts_padding = binding.attributes().flag("count_include_pad");
  const DType dtype = binding.input(0).dtype;
  if (dtype != DType::kFloat32 && !(is_maximum && fused::is_byte(dtype))) return {};
  const auto pool = [=](const kernels::WindowRun& run, int64_t padded_taps) {
    if (dtype != DType::kFloat32) return table().max_pool_bytes(run, dtype == DType::kInt8 ? 0x80 : 0);
    if (is_maximum) return table().max_pool(run);
    table().sum_pool(run, 1 / static_cast<float>(counts_padding ? padded_taps : run.tap_count));
  };
  return {is_maximum ? "max_pool" : "average_pool",
          [pool, runs = WindowRuns(geometry)](const Frame& frame) { runs.visit(frame, pool); }};
}

}  // namespace doppio::cpu::tuned
