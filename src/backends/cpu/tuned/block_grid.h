// The tasks of a batch of matrix products: blocks of whole tiles of rows and whole panels of columns.
#pragma once

#include <algorithm>

#include "core/shape.h"

namespace doppio::cpu::tuned {

// One side of the result, cut into nearly equal blocks of whole units.
class BlockAxis {
 public:
  BlockAxis(int64_t size, int64_t unit) : size_(size), unit_(unit), units_(ceil_div(size, unit)) {}

  int64_t size() const { return size_; }
  int64_t blocks() const { return blocks_; }
  int64_t largest_padded_size() const { return ceil_div(units_, blocks_) * unit_; }
  int64_t largest_size() const { return std::min(largest_padded_size(), size_); }
  int64_t start(int64_t block) const { return std::min(units_ * block / blocks_ * unit_, size_); }

  void limit_to(int64_t size) { blocks_ = ceil_div(units_, std::max<int64_t>(size / unit_, 1)); }
  bool can_cut() const { return blocks_ < units_; }
  void cut() { ++blocks_; }

 private:
  int64_t size_;
  int64_t unit_;
  int64_t units_;
  int64_t blocks_ = 1;
};

struct BlockCosts {
  double cycles_per_sum;  // For one element of the result.
  double row_bytes;
  double column_bytes;
  double row_overlap = 1;  // How many rows share each of their elements, as a convolution's windows do.
};

struct BlockGrid {
  struct Block {
    int64_t batch;
    int64_t first_row;
    int64_t rows;
    int64_t first_column;
    int64_t end_column;
  };

  int64_t task_count() const { return batches * rows.blocks() * columns.blocks(); }

  Block block(int64_t task) const {
    const int64_t column = (rows_are_inner ? task / rows.blocks() : task) % columns.blocks();
    const int64_t row = (rows_are_inner ? task : task / columns.blocks()) % rows.blocks();
    return {task / columns.blocks() / rows.blocks(), rows.start(row), rows.start(row + 1) - rows.start(row),
            columns.start(column), columns.start(column + 1)};
  }

  // Cuts the blocks further, and orders them, so that these threads end soonest. Each cut of one side costs
  // another read of the other.
  void share(int thread_count, const BlockCosts& costs);

  int64_t batches;
  BlockAxis rows;
  BlockAxis columns;
  bool rows_are_inner = false;
};

}  // namespace doppio::cpu::tuned
