#include "text/grammar/numbers.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "core/error.h"
#include "text/grammar/regex.h"

namespace doppio::grammar {
namespace {

constexpr uint32_t kIntegerDigits = 19;
constexpr uint32_t kExactDigits = 15;  // So many survive the way to a double and back.
constexpr uint32_t kFractionDigits = 18;
constexpr uint32_t kStepDecimals = 12;
constexpr uint64_t kLargestWhole = 9'999'999'999'999'999'999U;
constexpr uint64_t kLargestExact = 999'999'999'999'999;
constexpr uint64_t kLargestFraction = 999'999'999'999'999'999;

// A magnitude, with kFractionDigits after its point.
struct Decimal {
  uint64_t whole = 0;
  uint64_t fraction = 0;
  bool was_cut = false;  // Rounded down.
};

long double exact_value(const Json& number) {
  if (number.is_unsigned()) return number.as_unsigned("");
  return number.is_integer() ? static_cast<long double>(number.as_integer("")) : number.as_real("");
}

// A double counts as the shortest decimal that is read as it, which is what its schema had.
Decimal decimal_of(long double magnitude) {
  if (magnitude > kLargestWhole) return {kLargestWhole, 0, true};
  Decimal result{static_cast<uint64_t>(magnitude)};
  if (result.whole > kLargestExact) return {result.whole, 0, result.whole != magnitude};

  char buffer[400];
  const char* end = std::to_chars(buffer, std::end(buffer), std::abs(static_cast<double>(magnitude)),
                                  std::chars_format::fixed)
                        .ptr;
  const std::string_view all(buffer, end - buffer);
  const std::string_view digits = all.substr(std::min(all.find('.'), all.size() - 1) + 1);
  for (size_t index = 0; index < kFractionDigits; ++index)
    result.fraction = result.fraction * 10 + (index < digits.size() ? digits[index] - '0' : 0);
  result.was_cut = digits.size() > kFractionDigits;
  return result;
}

// In units of the last of `decimals`, as `whole`. It saturates where a double would no longer be exact.
Decimal scaled(Decimal value, uint32_t decimals) {
  const uint64_t scale = power_of_ten(decimals);
  const uint64_t unit = power_of_ten(kFractionDigits - decimals);
  if (decimals > 0 && value.whole > kLargestExact / scale) return {kLargestExact, 0, true};
  return {value.whole * scale + value.fraction / unit, 0, value.was_cut || value.fraction % unit != 0};
}

// The least number that is over `bound`, even when it is read as a double.
long double just_above(long double bound) {
  if (std::abs(bound) <= kLargestExact) return std::nextafter(static_cast<double>(bound), HUGE_VAL);
  return std::max(std::floor(bound) + 1, std::nextafter(bound, HUGE_VALL));
}

// With no leading zero. The values are in units of the last of `decimals`.
Expression multiples(Expressions& store, uint64_t low, uint64_t high, uint64_t step, uint32_t decimals) {
  std::vector<Expression> lengths;
  for (uint32_t count = decimals + 1; count <= kIntegerDigits; ++count) {
    const uint64_t first = count == decimals + 1 ? low : std::max(low, power_of_ten(count - 1));
    lengths.push_back(store.digits(
        {count, decimals, (first + step - 1) / step * step, std::min(high, power_of_ten(count) - 1), step}));
  }
  return store.choice(lengths);
}

Expression pattern(Expressions& store, std::string_view source) {
  return compile_regex(store, source, Match::kWhole, Spelling::kUtf8);
}

Expression fraction(Expressions& store, uint64_t low, uint64_t high) {
  if (low == 0 && high == kLargestFraction) return pattern(store, R"((\.\d{1,20})?)");
  const Expression digits = store.digits({kFractionDigits, kFractionDigits, low, high});
  return store.repeat(store.sequence(store.literal("."), digits), low == 0 ? 0 : 1, 1);
}

Expression plain_reals(Expressions& store, Decimal low, Decimal high) {
  const auto wholes = [&](uint64_t first, uint64_t last) { return multiples(store, first, last, 1, 0); };
  const auto part = [&](uint64_t first, uint64_t last, uint64_t least, uint64_t most) {
    return store.sequence(wholes(first, std::min({last, high.whole, kLargestExact})),
                          fraction(store, least, most));
  };
  low.fraction += low.was_cut;
  const Expression integers = wholes(std::max(low.whole + (low.fraction > 0), kLargestExact + 1), high.whole);
  if (low.whole >= high.whole)
    return store.choice({integers, part(low.whole, low.whole, low.fraction, high.fraction)});
  return store.choice({integers, part(low.whole, low.whole, low.fraction, kLargestFraction),
                       part(low.whole + 1, high.whole - 1, 0, kLargestFraction),
                       part(high.whole, high.whole, 0, high.fraction)});
}

// An exponent is allowed where the range holds whatever it could make of the number.
Expression reals(Expressions& store, long double low, long double high) {
  const bool has_small = low <= 1e-99 && high >= 1;
  const bool has_large = low <= 1 && high >= 1e100;
  const Expression exponent = store.choice({has_small ? pattern(store, R"(-(0?[1-9]|[1-9]\d))") : kNothing,
                                            has_large ? pattern(store, R"(\+?\d\d?)") : kNothing});
  return store.choice({plain_reals(store, decimal_of(low), decimal_of(high)),
                       store.sequence(pattern(store, R"([1-9](\.\d{1,20})?[eE])"), exponent)});
}

}  // namespace

void NumberSet::keep_above(const Json& bound, bool is_exclusive) {
  min_ = std::max(min_, is_exclusive ? just_above(exact_value(bound)) : exact_value(bound));
}

void NumberSet::keep_below(const Json& bound, bool is_exclusive) {
  max_ = std::min(max_, is_exclusive ? -just_above(-exact_value(bound)) : exact_value(bound));
}

void NumberSet::keep_multiples(const Json& step) {
  if (exact_value(step) <= 0) reject("it must be over 0");
  const Decimal value = decimal_of(exact_value(step));
  uint32_t decimals = decimals_;
  while (decimals < kStepDecimals && scaled(value, decimals).was_cut) ++decimals;
  const Decimal added = scaled(value, decimals);
  const auto expect_short = [](bool is_short) {
    if (!is_short)
      fail(Fault::kLimit, "a step may have {} digits, {} of them decimals", kExactDigits, kStepDecimals);
  };
  expect_short(!added.was_cut && step_ <= kLargestExact / power_of_ten(decimals - decimals_));

  // The least common multiple, with as few decimals as it can have.
  const uint64_t earlier = step_ == 0 ? added.whole : step_ * power_of_ten(decimals - decimals_);
  const uint64_t factor = earlier / std::gcd(earlier, added.whole);
  expect_short(factor <= kLargestExact / added.whole);
  step_ = factor * added.whole;
  for (decimals_ = decimals; decimals_ > 0 && step_ % 10 == 0; --decimals_) step_ /= 10;
}

bool NumberSet::contains(const Json& number) const {
  const long double value = exact_value(number);
  if (value < min_ || value > max_) return false;
  if (step_ == 0) return true;
  if (decimals_ == 0) return std::fmod(value, static_cast<long double>(step_)) == 0;
  const Decimal units = scaled(decimal_of(std::abs(value)), decimals_);
  return !units.was_cut && units.whole % step_ == 0;
}

Expression NumberSet::compile(Expressions& store) const {
  const auto magnitudes = [&](long double low, long double high, bool is_negative) {
    low = std::max(low, 0.0L);
    if (low > high) return kNothing;
    if (step_ == 0) return reals(store, low, high);
    const Decimal first = scaled(decimal_of(low), decimals_);
    return multiples(store, std::max<uint64_t>(first.whole + first.was_cut, is_negative),
                     scaled(decimal_of(high), decimals_).whole, step_, decimals_);
  };
  const Expression negative = min_ < 0 ? magnitudes(-max_, -min_, true) : kNothing;
  return store.choice({magnitudes(min_, max_, false), store.sequence(store.literal("-"), negative)});
}

}  // namespace doppio::grammar
