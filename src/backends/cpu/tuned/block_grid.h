// The tasks of a batch of matrix products: blocks of whole tiles of rows and whole panels of columns.
#pragma once

#include <algorithm>

#include "core/shape.h"

namespace doppio::cpu::tuned {

// One side of the result, cut into nearly equal blocks of whole units.
class BlockAxis {
 public:
  BlockAxis(int64_t size, int64_t unit) : size_(size), unit_(unit), units_(ceil_div(size, unit)) {}

  int64_t blocks() const { return blocks_; }
  int64_t usual_size() const { return size_ / blocks_; }
  int64_t largest_padded_size() const { return ceil_div(units_, blocks_) * unit_; }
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
    const int64_t column = task % columns.blocks();
    const int64_t row = task / columns.blocks() % rows.blocks();
    return {task / columns.blocks() / rows.blocks(), rows.start(row), rows.start(row + 1) - rows.start(row),
            columns.start(column), columns.start(column + 1)};
  }

  // Adds a block to the preferred side, or else to the other. Returns false if neither has room.
  bool cut(bool prefers_rows) {
    BlockAxis& axis = rows.can_cut() && (prefers_rows || !columns.can_cut()) ? rows : columns;
    if (!axis.can_cut()) return false;
    axis.cut();
    return true;
  }

  int64_t batches;
  BlockAxis rows;
  BlockAxis columns;
};

}  // namespace doppio::cpu::tuned
