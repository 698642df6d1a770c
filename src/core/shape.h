// Concrete shapes, and integer arithmetic that fails instead of overflowing.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/dtype.h"

namespace doppio {

using Integers = std::vector<int64_t>;
using Shape = Integers;

// No tensor has more dimensions, so a kernel may keep an index on its stack.
constexpr int kMaxRank = 32;

int64_t checked_add(int64_t left, int64_t right);
int64_t checked_multiply(int64_t left, int64_t right);

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

// Fails on a negative dimension, too many of them, or if the non-zero ones overflow when multiplied: every
// stride and partial product of a shape that passed is safe to compute.
int64_t element_count(std::span<const int64_t> shape);

// The product of dimensions [begin, end).
int64_t element_count(const Shape& shape, int64_t begin, int64_t end);

size_t byte_count(DType dtype, std::span<const int64_t> shape);

// Row-major strides, in elements.
Integers strides_of(const Shape& shape);

// Strides that read `shape` as if it were broadcast to `target`: zero where it repeats.
Integers broadcast_strides(const Shape& shape, const Shape& target);

// Turns an axis in [-rank, rank) into one in [0, rank), and rejects any other.
int normalize_axis(int64_t axis, int64_t rank);

// "[1,3,224,224]" and "float32[1,3,224,224]".
std::string describe(std::span<const int64_t> shape);
std::string describe(DType dtype, std::span<const int64_t> shape);

}  // namespace doppio
