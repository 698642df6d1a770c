#include "formats/json.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "core/error.h"
#include "core/file.h"
#include "formats/python_json.h"
#include "formats/utf8.h"

namespace doppio {
namespace {

constexpr size_t kMaxDepth = 64;
constexpr size_t kMaxValues = size_t{1} << 24;  // The largest tokenisers have two million.

}  // namespace

// Receives the parser's events.
class Json::Builder {
 public:
  struct Rules {
    std::string_view what = "the JSON";
    size_t max_depth = kMaxDepth;
    size_t max_values = kMaxValues;
    std::map<size_t, double> non_finite = {};  // By their places among the numbers.
  };

  explicit Builder(Rules rules) : rules_(std::move(rules)) {}

  bool parse(std::string_view source) {
    return nlohmann::json::sax_parse(source.data(), source.data() + source.size(), this);
  }

  Json take() { return std::move(root_); }
  size_t error_position() const { return error_position_; }
  bool has_overflow() const { return has_overflow_; }

  bool null() { return add(std::monostate()); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add_number(value); }
  bool number_float(double value, const std::string&) { return add_number(value); }
  bool string(std::string& value) { return add(Boxed(std::move(value))); }
  static bool binary(nlohmann::json::binary_t&) { return false; }

  bool number_unsigned(uint64_t value) {
    return value > INT64_MAX ? add_number(value) : add_number(static_cast<int64_t>(value));
  }

  bool start_object(size_t) { return open<Member>(); }
  bool start_array(size_t) { return open<Json>(); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& name) {
    open_members().emplace_back().key = std::move(name);
    return true;
  }

  bool parse_error(size_t position, const std::string&, const nlohmann::json::exception& error) {
    constexpr int kNumberOverflow = 406;
    has_overflow_ = error.id == kNumberOverflow;
    error_position_ = position;
    return false;
  }

 private:
  std::vector<Member>& open_members() { return *std::get<Boxed<std::vector<Member>>>(open_.back()->value_); }

  Json& next() {
    if (++count_ > rules_.max_values)
      fail(Fault::kLimit, "{} has more than {} values", rules_.what, rules_.max_values);
    if (open_.empty()) return root_;
    if (auto* items = std::get_if<Boxed<std::vector<Json>>>(&open_.back()->value_))
      return (**items).emplace_back();
    return open_members().back().value;
  }

  template <typename T>
  bool add(T value) {
    next().value_.emplace<T>(std::move(value));
    return true;
  }

  template <typename T>
  bool add_number(T value) {
    const auto replaced = rules_.non_finite.find(number_count_++);
    return replaced == rules_.non_finite.end() ? add(value) : add(replaced->second);
  }

  template <typename Element>
  bool open() {
    if (open_.size() == rules_.max_depth)
      fail(Fault::kLimit, "{} is nested over {} deep", rules_.what, rules_.max_depth);
    open_.emplace_back(&next())->value_.emplace<Boxed<std::vector<Element>>>();
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  Rules rules_;
  Json root_;
  std::vector<Json*> open_;  // Only the last one grows, so the others stay in place.
  size_t count_ = 0;
  size_t number_count_ = 0;
  size_t error_position_ = 0;
  bool has_overflow_ = false;
};

Json Json::parse(std::string_view source) {
  // Nearly every file is standard, and a tokeniser's is too large to go over twice for nothing.
  if (Builder builder({}); builder.parse(source)) return builder.take();

  text_of_file(source);
  StandardJson standard = standardize_json(source);
  Builder builder({.non_finite = std::move(standard.non_finite)});
  if (builder.parse(standard.source)) return builder.take();
  fail(Fault::kInvalidFile, "the JSON is malformed or truncated at byte {}", builder.error_position());
}

Json Json::parse_standard(std::string_view source, std::string_view what, size_t max_depth) {
  Builder builder({what, max_depth, SIZE_MAX});
  if (builder.parse(source)) return builder.take();
  if (builder.has_overflow()) fail(Fault::kInvalidFile, "{} has a number that is too large", what);
  fail(Fault::kInvalidFile, "{} is not valid JSON, at byte {}", what, builder.error_position());
}

Json Json::read(const std::string& path) {
  Json root = parse(characters_of(MappedFile::open(path)->bytes()));
  if (!root.is_object()) fail(Fault::kInvalidFile, "expected a JSON object");
  return root;
}

Json Json::array(std::vector<Json> items) {
  Json result;
  result.value_ = Boxed(std::move(items));
  return result;
}

Json Json::object(std::initializer_list<Member> members) {
  Json result;
  result.value_ = Boxed(std::vector(members));
  return result;
}

template <typename T>
const T& Json::as(std::string_view what, const char* wanted) const {
  if (const T* value = std::get_if<T>(&value_)) return *value;
  if (is_null()) fail(Fault::kInvalidFile, "\"{}\" is missing", what);
  fail(Fault::kInvalidFile, "\"{}\" must be {}", what, wanted);
}

bool Json::is_number() const {
  const auto* number = std::get_if<double>(&value_);
  return number != nullptr ? std::isfinite(*number) : is_integer() || is_unsigned();
}

bool Json::is_unsigned() const {
  return is_integer() ? std::get<int64_t>(value_) >= 0 : std::holds_alternative<uint64_t>(value_);
}

int64_t Json::as_integer(std::string_view what) const { return as<int64_t>(what, "an integer"); }

uint64_t Json::as_unsigned(std::string_view what) const {
  return is_integer() && is_unsigned() ? as_integer(what) : as<uint64_t>(what, "an integer, 0 or more");
}

double Json::as_real(std::string_view what) const {
  if (const auto* whole = std::get_if<int64_t>(&value_)) return static_cast<double>(*whole);
  if (const auto* whole = std::get_if<uint64_t>(&value_)) return static_cast<double>(*whole);
  const double number = as<double>(what, "a number");
  if (!std::isfinite(number)) fail(Fault::kInvalidFile, "\"{}\" cannot be {}", what, serialize());
  return number;
}

bool Json::as_flag(std::string_view what) const { return as<bool>(what, "true or false"); }

const std::string& Json::as_string(std::string_view what) const {
  return *as<Boxed<std::string>>(what, "a string");
}

std::span<const Json> Json::as_items(std::string_view what) const {
  if (is_null()) return {};
  return *as<Boxed<std::vector<Json>>>(what, "an array");
}

std::span<const Json::Member> Json::as_members(std::string_view what) const {
  if (is_null()) return {};
  return *as<Boxed<std::vector<Member>>>(what, "an object");
}

// The last of a repeated key counts, as in Python.
const Json* Json::find(std::string_view key) const {
  const Json* found = nullptr;
  for (const Member& member : is_object() ? as_members(key) : std::span<const Member>()) {
    if (member.key == key) found = &member.value;
  }
  return found;
}

const Json& Json::operator[](std::string_view key) const {
  static const Json kNull;
  const Json* found = find(key);
  if (found == nullptr) return kNull;
  found->was_read_ = true;
  return *found;
}

bool Json::has(std::string_view key) const {
  const Json* found = find(key);
  return found != nullptr && !found->is_null();
}

bool Json::mentions(std::string_view key) const { return find(key) != nullptr; }

void Json::set(std::string_view key, Json value) {
  std::vector<Member>& members = *as<Boxed<std::vector<Member>>>("the settings", "an object");
  std::erase_if(members, [&](const Member& member) { return member.key == key; });
  members.push_back({std::string(key), std::move(value)});
}

void Json::append(Json item) { (*std::get<Boxed<std::vector<Json>>>(value_)).push_back(std::move(item)); }

void Json::refuse_unread(HarmlessKeys harmless) const {
  std::set<std::string_view> seen;
  const std::span<const Member> all = as_members("the settings");
  for (auto member = all.rbegin(); member != all.rend(); ++member) {
    const auto& [key, value] = *member;
    if (seen.insert(key).second && !value.was_read_ && !value.is_null())
      expect_harmless("", key, value.serialize(), harmless);
  }
}

std::span<const Json::Member> Json::members(std::string_view key) const {
  return (*this)[key].as_members(key);
}

int64_t Json::integer(std::string_view key, int64_t fallback) const {
  return has(key) ? integer(key) : fallback;
}

double Json::real(std::string_view key, double fallback) const { return has(key) ? real(key) : fallback; }

bool Json::flag(std::string_view key, bool fallback) const {
  return has(key) ? (*this)[key].as_flag(key) : fallback;
}

std::string Json::string(std::string_view key, std::string_view fallback) const {
  return has(key) ? string(key) : std::string(fallback);
}

void refuse_set(const Json& settings, std::initializer_list<std::string_view> keys, HarmlessKeys neutral) {
  for (const std::string_view key : keys) {
    if (settings.has(key)) expect_harmless("", key, settings[key].serialize(), neutral);
  }
}

}  // namespace doppio
