// doppio.BlockRows, from the packed copy. An embedding is often the output's weight too, and reading its rows
// from the file would bring all of it into memory a second time.
#include <cstring>

#include "backends/cpu/tuned/language.h"
#include "backends/cpu/tuned/panel_matrix.h"
#include "graph/operators/language.h"

namespace doppio::cpu::tuned {
namespace {

using kernels::kSliceDepth;

// The rows lie in one panel. `scratch` has room for a slice of floats, and then the kernel's own.
void read_rows(const PanelMatrix& matrix, int64_t row, int64_t count, float scale, std::byte* scratch,
               float* target) {
  const int64_t width = block_table().panel_width;
  auto* floats = reinterpret_cast<float*>(scratch);
  for (int64_t first = 0; first < matrix.depth; first += kSliceDepth) {
    const int64_t depth = std::min(kSliceDepth, matrix.depth - first);
    matrix.decode(row / width, first, depth, scratch + slice_bytes(), floats);
    for (int64_t lane = 0; lane < count; ++lane) {
      for (int64_t index = 0; index < depth; ++index)
        target[lane * matrix.depth + first + index] = floats[index * width + row % width + lane] * scale;
    }
  }
}

}  // namespace

Kernel bind_block_rows(const Binding& binding) {
  const BlockRows op = BlockRows::read(binding.attributes());
  if (op.is_only_table && binding.input(BlockRows::kWeight).constant.is_mapped()) return {};
  const std::shared_ptr<const PanelMatrix> matrix = pack_input(binding, BlockRows::kWeight, op.encoding);
  if (!matrix) return {};

  const size_t worker_bytes = slice_bytes() + block_table().scratch_bytes;
  const int64_t count = binding.output().shape[0];
  const int64_t step = binding.has(BlockRows::kRows) ? 1 : block_table().panel_width;
  const auto run = [=](const Frame& frame) {
    const auto* rows = frame.input<int32_t>(BlockRows::kRows);
    frame.threads.for_each(ceil_div(count, step), [&](int64_t task, int worker) {
      const int64_t index = task * step;
      const int64_t row = rows != nullptr ? rows[index] : index;
      if (row < 0 || row >= matrix->columns) reject("there is no row {} among {}", row, matrix->columns);
      read_rows(*matrix, row, std::min(step, count - index), op.scale * matrix->scale,
                frame.scratch + worker * worker_bytes, frame.output<float>() + index * matrix->depth);
    });
  };
  return {"panel_rows", run, binding.threads().count() * worker_bytes, inputs_at(BlockRows::kWeight)};
}

}  // namespace doppio::cpu::tuned
