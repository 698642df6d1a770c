// Visiting and copying strided elements.
#pragma once

#include <array>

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

// Copies `count` elements, whose steps are counted in elements. Neither side need be aligned.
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
  size_t element_size_;
};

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
