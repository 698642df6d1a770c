#include "core/shape.h"

#include <limits>

#include "core/error.h"

namespace doppio {
namespace {

// Leaves room to count bits, and to add a few such sizes, without overflow.
constexpr int64_t kMaxElements = int64_t{1} << 52;

}  // namespace

int64_t checked_add(int64_t left, int64_t right) {
  int64_t sum = 0;
  if (__builtin_add_overflow(left, right, &sum)) reject("{} + {} overflows", left, right);
  return sum;
}

int64_t checked_multiply(int64_t left, int64_t right) {
  int64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) reject("{} x {} overflows", left, right);
  return product;
}

int64_t element_count(std::span<const int64_t> shape) {
  if (shape.size() > kMaxRank) {
    fail(Fault::kLimit, "a tensor has {} dimensions; the most is {}", shape.size(), kMaxRank);
  }
  int64_t count = 1;
  bool is_empty = false;
  for (const int64_t size : shape) {
    if (size < 0) reject("shape {} has a negative dimension", describe(shape));
    is_empty |= size == 0;
    if (size != 0 && (__builtin_mul_overflow(count, size, &count) || count > kMaxElements)) {
      fail(Fault::kLimit, "shape {} is too large", describe(shape));
    }
  }
  return is_empty ? 0 : count;
}

int64_t element_count(const Shape& shape, int64_t begin, int64_t end) {
  return element_count(std::span(shape).subspan(begin, end - begin));
}

size_t byte_count(DType dtype, std::span<const int64_t> shape) {
  const auto bytes = static_cast<uint64_t>(ceil_div(element_count(shape) * bit_count(dtype), 8));
  if (bytes > std::numeric_limits<size_t>::max() / 2) {
    fail(Fault::kLimit, "{} is too large", describe(dtype, shape));
  }
  return static_cast<size_t>(bytes);
}

Integers strides_of(const Shape& shape) {
  Integers strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

Integers broadcast_strides(const Shape& shape, const Shape& target) {
  if (shape.size() > target.size()) reject("{} cannot be broadcast to {}", describe(shape), describe(target));
  const Integers dense = strides_of(shape);
  const size_t skipped = target.size() - shape.size();
  Integers strides(target.size(), 0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (shape[axis] != target[skipped + axis]) {
      reject("{} cannot be broadcast to {}", describe(shape), describe(target));
    }
    strides[skipped + axis] = dense[axis];
  }
  return strides;
}

int normalize_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) reject("axis {} is out of range for {} dimensions", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::string describe(std::span<const int64_t> shape) {
  std::string result = "[";
  for (const int64_t size : shape) {
    if (result.size() > 1) result += ',';
    result += std::to_string(size);
  }
  return result + ']';
}

std::string describe(DType dtype, std::span<const int64_t> shape) { return name_of(dtype) + describe(shape); }

}  // namespace doppio
