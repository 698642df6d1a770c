#include "cli/commands/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "cli/output/elements.h"

namespace doppio::cli {
namespace {

std::string format_position(Shape shape, size_t index) {
  auto rest = static_cast<int64_t>(index);
  for (auto axis = shape.rbegin(); axis != shape.rend(); ++axis) {
    const int64_t size = std::exchange(*axis, rest % *axis);
    rest /= size;
  }
  return format_shape(shape);
}

// NaN matches NaN, and an infinity only itself.
double distance(double actual, double expected) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return 0;
  return std::isfinite(actual) && std::isfinite(expected) ? std::abs(actual - expected) : HUGE_VAL;
}

double largest_finite_magnitude(std::span<const double> values) {
  double largest = 0;
  for (const double value : values)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return largest;
}

std::optional<std::string> find_numeric_difference(const Tensor& actual, const Tensor& expected,
                                                   const Tolerance& tolerance) {
  const Tensor wide_actual = to_float64(actual);
  const Tensor wide_expected = to_float64(expected);
  const std::span<const double> found(wide_actual.data<double>(), wide_actual.size());
  const std::span<const double> wanted(wide_expected.data<double>(), wide_expected.size());
  const double scale = largest_finite_magnitude(wanted);
  const double relative =
      actual.dtype() == DOPPIO_BFLOAT16 ? tolerance.relative_bfloat16 : tolerance.relative;

  size_t wrong_count = 0;
  size_t worst = 0;
  double worst_error = 0;
  for (size_t index = 0; index < wanted.size(); ++index) {
    const double error = distance(found[index], wanted[index]);
    const double allowed = tolerance.absolute + relative * std::abs(wanted[index]) + tolerance.scaled * scale;
    if (error == 0 || (std::isfinite(error) && error <= allowed)) continue;

    ++wrong_count;
    if (error > worst_error) worst = index;
    worst_error = std::max(worst_error, error);
  }
  if (wrong_count == 0) return std::nullopt;
  return fmt::format("{} of {} values differ; at {} it is {:.9g}, not {:.9g} (off by {:.2g} of the largest)",
                     wrong_count, wanted.size(), format_position(wide_expected.shape(), worst), found[worst],
                     wanted[worst], worst_error / scale);
}

bool are_equal(const Tensor& actual, const Tensor& expected, size_t index) {
  if (actual.dtype() == DOPPIO_STRING) return actual.string(index) == expected.string(index);
  return static_cast<const uint64_t*>(actual.bytes())[index] ==
         static_cast<const uint64_t*>(expected.bytes())[index];
}

// For strings, and the integers that float64 cannot hold.
std::optional<std::string> find_exact_difference(const Tensor& actual, const Tensor& expected) {
  for (size_t index = 0; index < expected.size(); ++index) {
    if (are_equal(actual, expected, index)) continue;
    return fmt::format("at {} it is {}, not {}", format_position(expected.shape(), index),
                       format_elements(actual, index + 1).back(),
                       format_elements(expected, index + 1).back());
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> find_difference(const Tensor& actual, const Tensor& expected,
                                           const Tolerance& tolerance) {
  const DType dtype = expected.dtype();
  if (actual.dtype() == DOPPIO_NONE && dtype == DOPPIO_NONE) return std::nullopt;
  if (actual.dtype() != dtype || actual.shape() != expected.shape()) {
    return fmt::format("it is {}, not {}", format_type(actual), format_type(expected));
  }

  if (dtype == DOPPIO_SEQUENCE || dtype == DOPPIO_MAP) {
    for (size_t index = 0; index < (dtype == DOPPIO_MAP ? 2 : expected.size()); ++index) {
      const auto difference = find_difference(actual.item(index), expected.item(index), tolerance);
      if (difference) return fmt::format("item {}: {}", index, *difference);
    }
    return std::nullopt;
  }
  if (dtype == DOPPIO_STRING || dtype == DOPPIO_INT64 || dtype == DOPPIO_UINT64) {
    return find_exact_difference(actual, expected);
  }
  return find_numeric_difference(actual, expected,
                                 is_floating(dtype) || is_complex(dtype) ? tolerance : Tolerance{});
}

}  // namespace doppio::cli
