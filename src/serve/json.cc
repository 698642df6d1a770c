#include "serve/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "serve/http/messages.h"

namespace doppio::serve {
namespace {

using Value = nlohmann::json;

constexpr int kNestingLimit = 32;
constexpr size_t kLongestName = 200;  // That an error quotes.

void check_nesting(std::string_view text) {
  int64_t depth = 0;
  bool is_quoted = false;
  for (size_t index = 0; index < text.size(); ++index) {
    const char character = text[index];
    if (character == '"') is_quoted = !is_quoted;
    if (is_quoted && character == '\\') ++index;
    if (is_quoted) continue;
    if (character == ']' || character == '}') --depth;
    if ((character == '[' || character == '{') && ++depth > kNestingLimit) {
      throw Refusal(kBadRequest, fmt::format("the body's JSON is nested over {} deep", kNestingLimit));
    }
  }
}

bool is_int64(const Value& value) {
  return value.is_number_unsigned() ? value.get<uint64_t>() <= INT64_MAX : value.is_number_integer();
}

struct Element {
  bool (*suits)(const Value&);
  const char* plural;
};

template <typename T>
constexpr Element kElement = {[](const Value& value) { return value.is_number(); }, "numbers"};
template <>
constexpr Element kElement<bool> = {[](const Value& value) { return value.is_boolean(); }, "true and false"};
template <>
constexpr Element kElement<int64_t> = {is_int64, "whole numbers"};
template <>
constexpr Element kElement<uint64_t> = {[](const Value& value) { return value.is_number_unsigned(); },
                                        "whole numbers, 0 or more"};
template <>
constexpr Element kElement<std::string> = {[](const Value& value) { return value.is_string(); }, "strings"};

template <typename T>
bool gather(const Value& list, std::vector<T>& elements) {
  for (const Value& item : list) {
    if (kElement<T>.suits(item)) {
      elements.push_back(item.get<T>());
    } else if (!item.is_array() || !gather(item, elements)) {
      return false;
    }
  }
  return true;
}

}  // namespace

Field Field::parse(std::string_view text) {
  check_nesting(text);
  try {
    return {std::make_shared<const Value>(Value::parse(text.begin(), text.end())), ""};
  } catch (const Value::parse_error& error) {
    throw Refusal(kBadRequest, fmt::format("the body is not valid JSON, at byte {}", error.byte));
  } catch (const Value::out_of_range&) {
    throw Refusal(kBadRequest, "the body has a number that is too large");
  }
}

Field::operator bool() const { return value_ && !value_->is_null(); }
bool Field::is_string() const { return value_ && value_->is_string(); }
bool Field::is_list() const { return value_ && value_->is_array(); }

bool Field::is_unset() const {
  if (is_string()) return string().empty();
  return !value_ || value_->empty() || (value_->is_boolean() && !value_->get<bool>());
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
  const auto member = value_->find(key);
  if (member == value_->end()) return {nullptr, std::move(name)};
  return {{value_, &*member}, std::move(name)};
}

void Field::expect_only(std::span<const Member> members, std::span<const Member> more) const {
  if (!*this) return;
  expect(value_->is_object(), "an object");
  for (auto entry = value_->begin(); entry != value_->end(); ++entry) {
    const auto allows = [&](const Member& member) {
      if (entry.key() != member.name) return false;
      if (member.neutral == nullptr) return true;
      const Value neutral = Value::parse(member.neutral);
      return std::find(neutral.begin(), neutral.end(), *entry) != neutral.end();
    };
    if (std::any_of(members.begin(), members.end(), allows) ||
        std::any_of(more.begin(), more.end(), allows) || entry->empty() || *entry == "") {
      continue;
    }
    (*this)[entry.key().substr(0, kLongestName).c_str()].refuse("is not supported", "unsupported_parameter");
  }
}

Field Field::item(size_t index) const {
  return {{value_, &(*value_)[index]}, fmt::format("{}[{}]", name_, index)};
}

Field Field::first() const {
  expect(is_list() && !value_->empty(), "a list that is not empty");
  return item(0);
}

std::vector<Field> Field::items(size_t fewest, size_t most) const {
  expect(is_list(), "a list");
  if (value_->size() < fewest || value_->size() > most) {
    refuse(fmt::format("must have from {} to {} items, not {}", fewest, most, value_->size()));
  }
  std::vector<Field> fields;
  for (size_t index = 0; index < value_->size(); ++index) fields.push_back(item(index));
  return fields;
}

const std::string& Field::string() const {
  expect(is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

bool Field::boolean(bool fallback) const {
  if (!*this) return fallback;
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

double Field::number(double lowest, double highest, double fallback) const {
  if (!*this) return fallback;
  expect(value_->is_number() && value_->get<double>() >= lowest && value_->get<double>() <= highest,
         fmt::format("a number from {} to {}", lowest, highest));
  return value_->get<double>();
}

int64_t Field::integer(int64_t lowest, int64_t highest) const {
  expect(value_ && is_int64(*value_) && value_->get<int64_t>() >= lowest && value_->get<int64_t>() <= highest,
         fmt::format("a whole number from {} to {}", lowest, highest));
  return value_->get<int64_t>();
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

Json::Json(std::string_view text)
    : text_(Value(std::string(text)).dump(-1, ' ', false, Value::error_handler_t::replace)) {}

Json Json::list(std::initializer_list<Json> items) {
  Json result;
  result.text_ = "[]";
  for (const Json& item : items) result.append(item);
  return result;
}

Json Json::object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json result;
  result.text_ = "{}";
  for (const auto& [key, value] : members) result.set(key, value);
  return result;
}

template <typename T>
Json Json::numbers(const T* first, size_t count) {
  Json result = list();
  char digits[32];
  for (size_t index = 0; index < count; ++index) {
    const char* end = std::to_chars(digits, std::end(digits), first[index]).ptr;
    const std::string_view number(digits, end - digits);
    // Clients tell a float from an integer by its spelling.
    const bool looks_whole = std::is_floating_point_v<T> && number.find_first_of(".e") == std::string::npos;
    result.insert({number, looks_whole ? ".0" : ""});
  }
  return result;
}

template Json Json::numbers(const float*, size_t);
template Json Json::numbers(const double*, size_t);
template Json Json::numbers(const int64_t*, size_t);
template Json Json::numbers(const uint64_t*, size_t);

void Json::insert(std::initializer_list<std::string_view> parts) {
  const char bracket = text_.back();
  text_.pop_back();
  if (text_.size() > 1) text_ += ',';
  for (const std::string_view part : parts) text_ += part;
  text_ += bracket;
}

void Json::append(const Json& item) { insert({item.text_}); }

// Keys are the protocols' own words, which need no escapes.
void Json::set(std::string_view key, const Json& value) { insert({"\"", key, "\":", value.text_}); }

}  // namespace doppio::serve
