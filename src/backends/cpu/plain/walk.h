// Visiting and copying strided elements.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "core/error.h"
#include "core/shape.h"
#include "core/threads.h"

namespace doppio::cpu::plain {

// Visits a shape in row-major order, tracking a position in up to three operands. Axes are merged wherever
// every operand allows, so rows are as long as they can be.
class Walk {
 public:
  static constexpr size_t kMaxOperands = 3;
  using Offsets = std::array<int64_t, kMaxOperands>;

  Walk(const Shape& shape, const std::vector<Integers>& strides);

  int64_t size() const { return size_; }

  // Each operand's stride along a row.
  const Offsets& steps() const { return axes_.back().strides; }

  int64_t row_length() const { return axes_.back().size; }

  // Visits only the first element of each row, unless there is just one. Returns how many each now stands
  // for.
  int64_t drop_rows();

  // Swaps the last two axes if that makes the rows longer, and the two are small enough to stay in the cache.
  void prefer_longer_rows();

  // Calls `row` for each run of elements in [begin, end) that lies in one row, with the number of its first.
  using Row = FunctionRef<void(int64_t element, const Offsets& offsets, int64_t count)>;
  void visit(int64_t begin, int64_t end, Row row) const;
  void visit(Row row) const { visit(0, size_, row); }

 private:
  struct Axis {
    int64_t size;
    Offsets strides;
  };

  std::vector<Axis> axes_;
  int64_t size_ = 1;
};

// Up to here, a call of memcpy costs more than the copy.
constexpr int64_t kShortBlockBytes = 128;

inline void copy_bytes(std::byte* target, const std::byte* source, int64_t count) {
  constexpr int64_t kChunk = 16;
  if (count >= kShortBlockBytes || count < kChunk / 2) {
    std::memcpy(target, source, count);
  } else if (count < kChunk) {
    std::memcpy(target, source, kChunk / 2);
    std::memcpy(target + count - kChunk / 2, source + count - kChunk / 2, kChunk / 2);
  } else {
    for (int64_t done = 0; done < count; done += kChunk) {
      const int64_t offset = std::min(done, count - kChunk);
      std::memcpy(target + offset, source + offset, kChunk);
    }
  }
}

// Copies `count` blocks of `bytes`, whose steps are counted in bytes. Neither side need be aligned.
void copy_blocks(const std::byte* source, int64_t source_step, std::byte* target, int64_t target_step,
                 int64_t count, int64_t bytes);

// The same for elements, and steps that count them.
void copy_row(const std::byte* source, int64_t source_step, std::byte* target, int64_t target_step,
              int64_t count, size_t element_size);

// Where the elements of a shape lie in a tensor, counted in elements.
struct Placement {
  Integers strides;
  int64_t offset = 0;
};

class StridedCopy {
 public:
  StridedCopy(const Shape& shape, const Placement& source, const Placement& target, size_t element_size);

  void operator()(const std::byte* source, std::byte* target, const Threads& threads) const;

 private:
  Walk walk_;
  int64_t source_offset_;
  int64_t target_offset_;
  int64_t element_size_;
  int64_t block_ = 1;  // The elements that are copied at each place of the walk.
};

// A gather's or a scatter's index, which may count from the end of its axis, as one from the start.
inline int64_t resolve_index(int64_t index, int64_t size) {
  if (static_cast<uint64_t>(index) < static_cast<uint64_t>(size)) [[likely]]
    return index;
  if (index < -size || index >= size)
    reject("index {} is out of range for an axis of size {}", int64_t{index}, int64_t{size});
  return index + size;
}

// A shape seen as [outer, length, inner] around one axis.
struct Lanes {
  Lanes(const Shape& shape, int axis);

  // Each lane runs along the axis, from first(lane) in steps of `inner`.
  int64_t count() const { return outer * inner; }
  int64_t first(int64_t lane) const { return lane / inner * length * inner + lane % inner; }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

}  // namespace doppio::cpu::plain
