#include "serve/field.h"

#include <fmt/format.h>

#include <algorithm>

#include "serve/http/messages.h"

namespace doppio::serve {
namespace {

constexpr size_t kNestingLimit = 32;
constexpr size_t kLongestName = 200;  // That an error quotes.

bool is_empty(const Json& value) {
  return value.is_null() || (value.is_string() && value.as_string("").empty()) ||
         (value.is_array() && value.as_items("").empty()) ||
         (value.is_object() && value.as_members("").empty());
}

bool allows(const Member& member, const Json::Member& given) {
  if (given.key != member.name) return false;
  if (member.neutral == nullptr) return true;
  const Json neutral = Json::parse(member.neutral);
  const std::string spelling = given.value.serialize();
  return std::ranges::any_of(neutral.as_items(""),
                             [&](const Json& value) { return value.serialize() == spelling; });
}

template <typename Result>
struct Element {
  bool (Json::*suits)() const;
  Result (Json::*read)(std::string_view) const;
  const char* plural;
};

template <typename T>
constexpr auto kElement = Element<double>{&Json::is_number, &Json::as_real, "numbers"};
template <>
constexpr auto kElement<bool> = Element<bool>{&Json::is_flag, &Json::as_flag, "true and false"};
template <>
constexpr auto kElement<int64_t> = Element<int64_t>{&Json::is_integer, &Json::as_integer, "whole numbers"};
template <>
constexpr auto kElement<uint64_t> =
    Element<uint64_t>{&Json::is_unsigned, &Json::as_unsigned, "whole numbers, 0 or more"};
template <>
constexpr auto kElement<std::string> =
    Element<const std::string&>{&Json::is_string, &Json::as_string, "strings"};

template <typename T>
bool gather(const Json& list, std::vector<T>& elements) {
  for (const Json& item : list.as_items("")) {
    if ((item.*kElement<T>.suits)()) {
      elements.push_back((item.*kElement<T>.read)(""));
    } else if (!item.is_array() || !gather(item, elements)) {
      return false;
    }
  }
  return true;
}

}  // namespace

Field Field::parse(std::string_view text) {
  try {
    return {std::make_shared<const Json>(Json::parse_standard(text, "the body", kNestingLimit)), ""};
  } catch (const std::runtime_error& error) {
    throw Refusal(kBadRequest, error.what());
  }
}

Field::operator bool() const { return value_ && !value_->is_null(); }
bool Field::is_string() const { return value_ && value_->is_string(); }
bool Field::is_list() const { return value_ && value_->is_array(); }
bool Field::is_object() const { return value_ && value_->is_object(); }

const Json& Field::json() const {
  static const Json kNull;
  return value_ ? *value_ : kNull;
}

bool Field::is_unset() const {
  return !value_ || is_empty(*value_) || (value_->is_flag() && !boolean(false));
}

void Field::refuse(std::string_view complaint, const char* code) const {
  throw Refusal(kBadRequest, fmt::format("{} {}", name_.empty() ? "the body" : name_, complaint), name_,
                code);
}

void Field::expect(bool is_right, std::string_view what) const {
  if (!is_right) refuse(value_ ? fmt::format("must be {}", what) : "is missing");
}

Field Field::operator[](const char* key) const {
  std::string name = name_.empty() ? key : fmt::format("{}.{}", name_, key);
  if (!*this) return {nullptr, std::move(name)};
  expect(value_->is_object(), "an object");
  if (!value_->mentions(key)) return {nullptr, std::move(name)};
  return {{value_, &(*value_)[key]}, std::move(name)};
}

void Field::expect_only(std::span<const Member> members, std::span<const Member> more) const {
  if (!*this) return;
  expect(value_->is_object(), "an object");
  for (const Json::Member& given : value_->as_members(name_)) {
    const auto is_allowed = [&](const Member& member) { return allows(member, given); };
    if (is_empty(given.value) || std::ranges::any_of(members, is_allowed) ||
        std::ranges::any_of(more, is_allowed))
      continue;
    (*this)[given.key.substr(0, kLongestName).c_str()].refuse("is not supported", kUnsupported);
  }
}

Field Field::item(size_t index) const {
  return {{value_, &elements()[index]}, fmt::format("{}[{}]", name_, index)};
}

Field Field::first() const {
  expect(is_list() && !elements().empty(), "a list that is not empty");
  return item(0);
}

std::vector<Field> Field::items(size_t fewest, size_t most) const {
  expect(is_list(), "a list");
  if (elements().size() < fewest || elements().size() > most) {
    refuse(fmt::format("must have from {} to {} items, not {}", fewest, most, elements().size()));
  }
  std::vector<Field> fields;
  for (size_t index = 0; index < elements().size(); ++index) fields.push_back(item(index));
  return fields;
}

std::vector<std::pair<std::string, Field>> Field::members(size_t most) const {
  std::vector<std::pair<std::string, Field>> fields;
  if (is_unset()) return fields;
  expect(is_object() && value_->as_members(name_).size() <= most,
         fmt::format("an object of at most {} members", most));
  for (const Json::Member& member : value_->as_members(name_)) {
    fields.emplace_back(member.key,
                        Field({value_, &member.value}, name_ + '.' + member.key.substr(0, kLongestName)));
  }
  return fields;
}

std::string Field::one_of(std::initializer_list<std::string_view> words, const char* fallback) const {
  if (!*this && fallback != nullptr) return fallback;
  if (std::ranges::count(words, string()) != 0) return string();
  std::string list;
  for (const std::string_view& word : words) {
    if (!list.empty()) list += &word + 1 == words.end() ? " or " : ", ";
    list += word;
  }
  refuse(fmt::format("must be {}, not \"{}\"", list, string().substr(0, kLongestName)), kUnsupported);
}

std::string Field::object_text() const {
  expect(is_object(), "an object");
  return value_->dump();
}

const std::string& Field::string() const {
  expect(is_string(), "a string");
  return value_->as_string(name_);
}

bool Field::boolean(bool fallback) const {
  if (!*this) return fallback;
  expect(value_->is_flag(), "true or false");
  return value_->as_flag(name_);
}

double Field::number(double lowest, double highest, double fallback) const {
  if (!*this) return fallback;
  expect(value_->is_number() && value_->as_real(name_) >= lowest && value_->as_real(name_) <= highest,
         fmt::format("a number from {} to {}", lowest, highest));
  return value_->as_real(name_);
}

int64_t Field::integer(int64_t lowest, int64_t highest) const {
  expect(value_ && value_->is_integer() && value_->as_integer(name_) >= lowest &&
             value_->as_integer(name_) <= highest,
         fmt::format("a whole number from {} to {}", lowest, highest));
  return value_->as_integer(name_);
}

template <typename T>
std::vector<T> Field::flatten() const {
  std::vector<T> elements;
  expect(is_list() && gather(*value_, elements), fmt::format("a list of {}", kElement<T>.plural));
  return elements;
}

template std::vector<bool> Field::flatten() const;
template std::vector<int64_t> Field::flatten() const;
template std::vector<uint64_t> Field::flatten() const;
template std::vector<double> Field::flatten() const;
template std::vector<std::string> Field::flatten() const;

}  // namespace doppio::serve
