// A Transpose that swaps two runs of axes at the end, as a change of layout does: a batch of matrices.
#include "backends/cpu/tuned/tuned.h"
#include "graph/permutation.h"

namespace doppio::cpu::tuned {

Kernel bind_transpose(const Binding& binding) {
  const Shape& shape = binding.input(0).shape;
  const int rank = binding.input(0).rank();
  const Integers permutation = permutation_of(binding.attributes(), rank);
  int kept = 0;
  while (kept < rank && permutation[kept] == kept) ++kept;
  if (kept == rank) return {};

  Integers swap = identity_permutation(rank);
  std::rotate(swap.begin() + kept, swap.begin() + permutation[kept], swap.end());
  const int64_t matrices = element_count(shape, 0, kept);
  const int64_t rows = element_count(shape, kept, permutation[kept]);
  const int64_t columns = element_count(shape, permutation[kept], rank);
  if (permutation != swap || rows == 1 || columns == 1) return {};

  // A block of this many elements has its source and its target in the cache.
  constexpr int64_t kBlockRows = 64;
  const int64_t block_columns = kBlockRows * kBlockRows / std::min(rows, kBlockRows) / 16 * 16;
  const int64_t down = ceil_div(rows, kBlockRows);
  const int64_t across = ceil_div(columns, block_columns);
  const auto run = [=](const Frame& frame) {
    const int64_t cost = std::min(rows, kBlockRows) * std::min(columns, block_columns);
    frame.threads.for_ranges(matrices * across * down, cost, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t matrix = block / down / across * rows * columns;
        const int64_t row = block % down * kBlockRows;
        const int64_t column = block / down % across * block_columns;
        const kernels::Matrix source = {frame.input(0) + (matrix + row * columns + column) * sizeof(float),
                                        std::min(rows - row, kBlockRows),
                                        std::min(columns - column, block_columns), columns, 1};
        table().transpose(source, frame.output<float>() + matrix + column * rows + row, rows);
      }
    });
  };
  return {.name = "transpose", .run = run, .unaligned = inputs_at(0)};
}

}  // namespace doppio::cpu::tuned
