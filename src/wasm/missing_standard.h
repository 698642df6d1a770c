// The parts of C++20's library that doppio uses and libc++ 13, in Debian 12's Emscripten, lacks. The build
// puts this before every source. It is empty with a newer library.
#pragma once

#include <version>

#if _LIBCPP_VERSION < 14000

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <compare>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <iterator>
#include <limits>
#include <span>
#include <string>
#include <string_view>

namespace std {

template <typename To, typename From>
constexpr To bit_cast(const From& value) noexcept {
  return __builtin_bit_cast(To, value);
}

constexpr strong_ordering operator<=>(string_view left, string_view right) noexcept {
  return left.compare(right) <=> 0;
}

constexpr bool is_neq(strong_ordering order) noexcept { return order != 0; }

// Unlike strtod, it takes no leading space or plus, and no hexadecimal.
inline from_chars_result from_chars(const char* first, const char* last, double& value) {
  const string digits(first,
                      std::find_if(first, last, [](char letter) { return letter == 'x' || letter == 'X'; }));
  if (digits.find_first_of("+ \t\n\v\f\r") == 0) return {first, errc::invalid_argument};
  char* end = nullptr;
  errno = 0;
  const double parsed = strtod(digits.c_str(), &end);
  if (end == digits.c_str()) return {first, errc::invalid_argument};
  if (errno == ERANGE) return {first + (end - digits.c_str()), errc::result_out_of_range};
  value = parsed;
  return {first + (end - digits.c_str()), errc()};
}

// The fewest digits that read back as the same number.
template <typename Real, enable_if_t<is_floating_point_v<Real>, int> = 0>
to_chars_result to_chars(char* first, char* last, Real value) {
  for (int digits = 1;; ++digits) {
    const int size = snprintf(first, last - first, "%.*g", digits, value);
    if (size >= last - first) return {last, errc::value_too_large};
    if (digits == numeric_limits<Real>::max_digits10 || static_cast<Real>(strtod(first, nullptr)) == value)
      return {first + size, errc()};
  }
}

inline namespace _LIBCPP_ABI_NAMESPACE {
span(string_view)->span<const char>;
}

namespace ranges {

// In the real library this is std::identity.
struct Unchanged {
  template <typename Value>
  constexpr Value&& operator()(Value&& value) const noexcept {
    return static_cast<Value&&>(value);
  }
};

template <typename Range, typename Test, typename Projection = Unchanged>
auto find_if(Range&& range, Test test, Projection projection = {}) {
  return std::find_if(std::begin(range), std::end(range),
                      [&](const auto& item) { return std::invoke(test, std::invoke(projection, item)); });
}

template <typename Range, typename Value, typename Projection = Unchanged>
auto find(Range&& range, const Value& value, Projection projection = {}) {
  const auto is_equal = [&](const auto& item) { return item == value; };
  return ranges::find_if(range, is_equal, projection);
}

template <typename Range, typename Test>
bool any_of(Range&& range, Test test) {
  return ranges::find_if(range, test) != std::end(range);
}

template <typename Range, typename Test>
bool all_of(Range&& range, Test test) {
  return !ranges::any_of(range, std::not_fn(test));
}

template <typename Range, typename Test>
bool none_of(Range&& range, Test test) {
  return !ranges::any_of(range, test);
}

template <typename Range, typename Value>
auto count(Range&& range, const Value& value) {
  return std::count(std::begin(range), std::end(range), value);
}

template <typename Range, typename Test>
auto count_if(Range&& range, Test test) {
  return std::count_if(std::begin(range), std::end(range), test);
}

template <typename Range>
auto min(Range&& range) {
  return *std::min_element(std::begin(range), std::end(range));
}

template <typename Range>
bool is_sorted(Range&& range) {
  return std::is_sorted(std::begin(range), std::end(range));
}

template <typename Left, typename Right, typename Test>
bool equal(Left&& left, Right&& right, Test test) {
  return std::equal(std::begin(left), std::end(left), std::begin(right), std::end(right), test);
}

template <typename Range, typename Visit>
void for_each(Range&& range, Visit visit) {
  std::for_each(std::begin(range), std::end(range), visit);
}

template <typename Range, typename Output>
void copy(Range&& range, Output output) {
  std::copy(std::begin(range), std::end(range), output);
}

template <typename Range, typename Order = std::less<>, typename Projection = Unchanged>
void sort(Range&& range, Order order = {}, Projection projection = {}) {
  std::sort(std::begin(range), std::end(range), [&](const auto& left, const auto& right) {
    return order(std::invoke(projection, left), std::invoke(projection, right));
  });
}

}  // namespace ranges
}  // namespace std

#endif
