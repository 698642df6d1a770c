// The JSON numbers in a range, or that are multiples of another.
#pragma once

#include <cmath>

#include "formats/json.h"
#include "text/grammar/expressions.h"

namespace doppio::grammar {

// Starts as all numbers. A text that it allows is in range both as a decimal and once it is read as a double.
class NumberSet {
 public:
  void keep_above(const Json& bound, bool is_exclusive);
  void keep_below(const Json& bound, bool is_exclusive);
  void keep_multiples(const Json& step);  // Fails on one with too many digits.

  bool contains(const Json& number) const;
  Expression compile(Expressions& store) const;

 private:
  // Inclusive. A long double holds any 64-bit integer.
  long double min_ = -HUGE_VALL;
  long double max_ = HUGE_VALL;
  uint64_t step_ = 0;  // In units of its last decimal. 0: none.
  uint32_t decimals_ = 0;
};

}  // namespace doppio::grammar
