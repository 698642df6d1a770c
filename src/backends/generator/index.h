// Positions in tensors, as sums of multiples of unknowns whose ranges are known. That is enough to cancel
// most of the divisions that reshapes and broadcasts make, and to see which loads are neighbours.
#pragma once

#include <compare>

#include "backends/generator/source.h"
#include "core/shape.h"

namespace doppio::generator {

struct Index {
  Index(int64_t value = 0) : constant(value) {}

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 sees a zero in what the compiler writes.
  friend auto operator<=>(const Index&, const Index&) = default;

  int64_t constant;
  std::map<int, int64_t> terms = {};  // The coefficient of each unknown.
};

Index operator+(Index left, const Index& right);
Index operator*(Index left, int64_t factor);

// An element that is wanted where its guard holds. Elsewhere the index may be anything, and must not be read.
struct Place {
  Index index;
  Guard guard = {};
};

class Indices {
 public:
  explicit Indices(Source& source) : source_(source) {}

  // An unsigned variable of the kernel, which is below `range`.
  Index unknown(const Expression& variable, int64_t range);

  struct Division {
    Index quotient;
    Index remainder;
  };
  Division divide(const Index& index, int64_t divisor);

  std::vector<Index> coordinates(Index flat, const Shape& shape);

  // The sum of the coordinates times `strides`.
  Index offset(const Index& flat, const Shape& shape, const Integers& strides);

  // The same position, where it lies in [0, size).
  Place within(const Index& index, int64_t size);

  // As an unsigned expression.
  Expression spell(const Index& index);

 private:
  // A variable, or else (source / divisor) % modulus, where a modulus of zero is none.
  struct Unknown {
    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 sees a zero in what the compiler writes.
    friend auto operator<=>(const Unknown&, const Unknown&) = default;

    int64_t range;
    std::string name = {};  // The key of a variable.
    Index source = {};
    int64_t divisor = 1;
    int64_t modulus = 0;
  };

  Index add(const Unknown& unknown);
  Division split(int unknown, int64_t divisor);
  Division divide_opaquely(const Index& index, int64_t divisor);
  std::pair<int64_t, int64_t> bounds(const Index& index) const;
  Expression spell(const Unknown& unknown);

  Source& source_;
  std::vector<Unknown> unknowns_;
  std::map<Unknown, int> numbers_;
  std::map<std::string, Expression> variables_;
};

}  // namespace doppio::generator
