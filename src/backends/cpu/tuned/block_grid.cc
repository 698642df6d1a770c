#include "backends/cpu/tuned/block_grid.h"

#include <limits>

#include "backends/cpu/processor.h"

namespace doppio::cpu::tuned {
namespace {

// What a core reads in a cycle from memory or another core's cache, and from its own second level.
constexpr double kFarBytesPerCycle = 8;
constexpr double kNearBytesPerCycle = 32;
constexpr double kCyclesToStartATask = 300;

// Cores differ in speed, and the others wait about this many tasks' time for the slowest.
constexpr double kStraggle = 1;

constexpr int64_t kMostTasksPerThread = 4;

// For one thread's share, which is consecutive tasks.
double estimate_cycles(const BlockGrid& grid, int thread_count, const BlockCosts& costs) {
  const int64_t tasks = ceil_div(grid.task_count(), thread_count);
  const auto rows = static_cast<double>(grid.rows.largest_size());
  const auto columns = static_cast<double>(grid.columns.largest_size());
  const double task = rows * columns * costs.cycles_per_sum + kCyclesToStartATask +
                      (rows * costs.row_bytes + columns * costs.column_bytes) / kNearBytesPerCycle;

  // The operand along the inner axis changes with each task, and the other one once that axis has ended.
  const double row_bytes = rows * costs.row_bytes / costs.row_overlap;
  const double column_bytes = columns * costs.column_bytes;
  const double inner_bytes = grid.rows_are_inner ? row_bytes : column_bytes;
  const double outer_bytes = grid.rows_are_inner ? column_bytes : row_bytes;
  const int64_t inner = (grid.rows_are_inner ? grid.rows : grid.columns).blocks();
  const auto stays = [&](double bytes) { return bytes <= static_cast<double>(processor().l2_bytes) * 3 / 4; };
  const int64_t inner_reads =
      stays(inner_bytes * static_cast<double>(inner))
          ? std::min(tasks, inner * ceil_div(tasks, grid.rows.blocks() * grid.columns.blocks()))
          : tasks;
  const int64_t outer_reads = stays(outer_bytes) ? ceil_div(tasks, inner) : tasks;
  const double far_bytes =
      static_cast<double>(inner_reads) * inner_bytes + static_cast<double>(outer_reads) * outer_bytes;

  const double filled = static_cast<double>(grid.rows.size()) / static_cast<double>(grid.rows.blocks()) /
                        rows * static_cast<double>(grid.columns.size()) /
                        static_cast<double>(grid.columns.blocks()) / columns;
  return task * (1 + kStraggle + static_cast<double>(tasks - 1) * filled) + far_bytes / kFarBytesPerCycle;
}

}  // namespace

void BlockGrid::share(int thread_count, const BlockCosts& costs) {
  if (thread_count == 1) return;
  const int64_t most_tasks = std::max(task_count(), kMostTasksPerThread * thread_count);
  double least = std::numeric_limits<double>::infinity();
  for (BlockGrid by_rows = *this; by_rows.task_count() <= most_tasks; by_rows.rows.cut()) {
    for (BlockGrid candidate = by_rows; candidate.task_count() <= most_tasks; candidate.columns.cut()) {
      for (const bool order : {false, true}) {
        candidate.rows_are_inner = order;
        const double cycles = estimate_cycles(candidate, thread_count, costs);
        if (cycles >= least) continue;
        least = cycles;
        *this = candidate;
      }
      if (!candidate.columns.can_cut()) break;
    }
    if (!by_rows.rows.can_cut()) break;
  }
}

}  // namespace doppio::cpu::tuned
