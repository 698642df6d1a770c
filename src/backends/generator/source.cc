#include "backends/generator/source.h"

#include <bit>

#include "backends/generator/generator.h"

namespace doppio::generator {
namespace {

bool is_power_of_two(int64_t value) { return value > 0 && std::has_single_bit(static_cast<uint64_t>(value)); }

}  // namespace

std::string Source::let(const std::string& type, const std::string& expression) {
  const std::string key = type + ' ' + expression;
  if (const std::string* known = recall(key)) return *known;
  std::string name = variable("const " + type, expression);
  remember(key, name);
  return name;
}

std::string Source::variable(const std::string& type, const std::string& initial) {
  std::string name = text("v{}", names_++);
  add(text("{} {} = {};", type, name, initial));
  return name;
}

void Source::add(const std::string& statement) {
  body_.append(2 * scopes_.size(), ' ').append(statement) += '\n';
}

void Source::open(const std::string& header) {
  add(header + " {");
  scopes_.emplace_back();
}

void Source::close() {
  scopes_.pop_back();
  add("}");
}

const std::string* Source::recall(const std::string& key) const {
  for (const auto& scope : scopes_) {
    if (const auto match = scope.find(key); match != scope.end()) return &match->second;
  }
  return nullptr;
}

std::string Source::argument(int64_t value) {
  if (arguments_.size() == kMostNumbers) return text("{}u", static_cast<uint32_t>(value));
  arguments_.push_back(static_cast<uint32_t>(value));
  return text("arguments.numbers[{}]", arguments_.size() - 1);
}

std::string Source::number(int64_t value) {
  constexpr int64_t kMostSpelled = 8;
  if (std::abs(value) <= kMostSpelled || is_power_of_two(value))
    return text("{}u", static_cast<uint32_t>(value));
  std::string& name = numbers_[value];
  if (name.empty()) name = argument(value);
  return name;
}

// Division by multiplication, after Granlund and Montgomery.
std::string Source::quotient(const std::string& dividend, int64_t divisor) {
  if (divisor == 1) return dividend;
  if (is_power_of_two(divisor)) return let("u32", text("{} / {}u", dividend, divisor));

  std::string& magic = divisors_[divisor];
  if (magic.empty()) {
    const auto shift = static_cast<int>(std::bit_width(static_cast<uint64_t>(divisor - 1)));
    magic = argument((((int64_t{1} << shift) - divisor) << 32) / divisor + 1);
    magic += ", " + argument(shift);
  }
  return let("u32", text("divide({}, {})", dividend, magic));
}

}  // namespace doppio::generator
