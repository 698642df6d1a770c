#include "graph/dim.h"

#include <algorithm>
#include <atomic>
#include <functional>

#include "core/error.h"

namespace doppio {

Dim Dim::unknown() {
  static std::atomic<uint32_t> next_symbol{1};
  Dim dim(1);
  while (dim.is_known()) dim.symbols_[0] = next_symbol++;
  return dim;
}

int64_t Dim::value() const {
  if (!is_known()) fail(Fault::kUnsupported, "a size that must be known at load is dynamic");
  return factor_;
}

Dim operator+(const Dim& left, const Dim& right) {
  if (left.is(0)) return right;
  if (right.is(0)) return left;
  if (left.symbols_ != right.symbols_) return Dim::unknown();
  Dim sum = left;
  sum.factor_ = checked_add(left.factor_, right.factor_);
  return sum.factor_ == 0 ? Dim(0) : sum;
}

Dim operator-(const Dim& left, const Dim& right) { return left + right * -1; }

Dim operator*(const Dim& left, const Dim& right) {
  Dim result(checked_multiply(left.factor_, right.factor_));
  if (result.factor_ == 0 || (left.is_known() && right.is_known())) return result;

  std::array<uint32_t, 8> merged{};
  std::merge(left.symbols_.begin(), left.symbols_.end(), right.symbols_.begin(), right.symbols_.end(),
             merged.begin(), std::greater());
  if (merged[result.symbols_.size()] != 0) return Dim::unknown();
  std::copy_n(merged.begin(), result.symbols_.size(), result.symbols_.begin());
  return result;
}

Dim operator/(const Dim& left, const Dim& right) {
  if (right.is(0)) reject("a size is divided by zero");
  if (right.is(-1)) return left * -1;
  if (left.is_known() && right.is_known()) return left.factor_ / right.factor_;
  if (right.factor_ < 0 || left.factor_ % right.factor_ != 0) return Dim::unknown();
  if (left.is(0)) return 0;

  Dim quotient = left;
  quotient.factor_ /= right.factor_;
  for (const uint32_t symbol : right.symbols_) {
    if (symbol == 0) break;
    auto* match = std::find(quotient.symbols_.begin(), quotient.symbols_.end(), symbol);
    if (match == quotient.symbols_.end()) return Dim::unknown();
    *match = 0;
    std::rotate(match, match + 1, quotient.symbols_.end());
  }
  return quotient;
}

Dim unify(const Dim& left, const Dim& right, const char* what) {
  if (differ(left, right)) reject("{} must be equal, but are {} and {}", what, left.value(), right.value());
  return right.is_known() ? right : left;
}

Dim broadcast(const Dim& left, const Dim& right) {
  if (left == right || right.is(1)) return left;
  if (left.is(1)) return right;
  if (differ(left, right))
    reject("sizes {} and {} cannot be broadcast together", left.value(), right.value());
  if (left.is_known()) return left;
  return right.is_known() ? right : Dim::unknown();
}

Dims broadcast(const Dims& left, const Dims& right) {
  const Dims& shorter = left.size() < right.size() ? left : right;
  Dims result = left.size() < right.size() ? right : left;
  const size_t skipped = result.size() - shorter.size();
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    result[skipped + axis] = broadcast(result[skipped + axis], shorter[axis]);
  }
  return result;
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Dims unknown_dims(size_t count) {
  Dims dims(count);
  std::generate(dims.begin(), dims.end(), Dim::unknown);
  return dims;
}

Dims to_dims(std::span<const int64_t> shape) { return {shape.begin(), shape.end()}; }

std::optional<Shape> to_shape(const Dims& dims) {
  Shape shape;
  shape.reserve(dims.size());
  for (const Dim& dim : dims) {
    if (!dim.is_known()) return std::nullopt;
    shape.push_back(dim.value());
  }
  return shape;
}

std::string describe(const Dims& dims) {
  std::string result = "[";
  for (const Dim& dim : dims) {
    if (result.size() > 1) result += ',';
    result += dim.is_known() ? std::to_string(dim.value()) : "?";
  }
  return result + ']';
}

}  // namespace doppio
