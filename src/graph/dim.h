// Symbolic sizes. Each shape rule is written once over Dim: at load some sizes are symbols, and when a plan
// is made they are all numbers.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/shape.h"

namespace doppio {

// An integer times a product of symbols: enough to see that [batch,sequence,768] reshaped to
// [batch,sequence,-1,64] has 12 heads. Any other expression becomes a new symbol. Two symbols are never
// assumed equal, even if the file gives them one name, because exporters get that wrong.
class Dim {
 public:
  Dim(int64_t value = 0) : factor_(value) {}

  // A new symbol, which is equal to no other.
  static Dim unknown();

  bool is_known() const { return symbols_[0] == 0; }
  bool is(int64_t value) const { return is_known() && factor_ == value; }

  // The number; fails if it is not known.
  int64_t value() const;

  // Whether the two are certainly equal. For "certainly not", use differ().
  friend bool operator==(const Dim&, const Dim&) = default;

  // Overflow and division by zero are errors. Division truncates, as C++'s does.
  friend Dim operator+(const Dim& left, const Dim& right);
  friend Dim operator-(const Dim& left, const Dim& right);
  friend Dim operator*(const Dim& left, const Dim& right);
  friend Dim operator/(const Dim& left, const Dim& right);

 private:
  int64_t factor_;
  std::array<uint32_t, 4> symbols_{};  // In descending order; zero is no symbol.
};

using Dims = std::vector<Dim>;

inline bool differ(const Dim& left, const Dim& right) {
  return left.is_known() && right.is_known() && left != right;
}

// The size of two dimensions that must be equal; rejects them, naming `what`, if they differ.
Dim unify(const Dim& left, const Dim& right, const char* what);

// NumPy's broadcasting.
Dim broadcast(const Dim& left, const Dim& right);
Dims broadcast(const Dims& left, const Dims& right);

Dim product(std::span<const Dim> dims);
Dims unknown_dims(size_t count);
Dims to_dims(std::span<const int64_t> shape);

// The numbers, if all are known.
std::optional<Shape> to_shape(const Dims& dims);

// "[?,3,224,224]".
std::string describe(const Dims& dims);

}  // namespace doppio
