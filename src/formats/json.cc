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
  explicit Builder(std::map<size_t, double> non_finite = {}) : non_finite_(std::move(non_finite)) {}

  bool parse(std::string_view source) {
    return nlohmann::json::sax_parse(source.data(), source.data() + source.size(), this);
  }

  Json take() { return std::move(root_); }
  size_t error_position() const { return error_position_; }

  bool null() { return add(std::monostate()); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add_number(value); }
  bool number_float(double value, const std::string&) { return add_number(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(nlohmann::json::binary_t&) { return false; }

  bool number_unsigned(uint64_t value) {
    return value > INT64_MAX ? add_number(static_cast<double>(value))
                             : add_number(static_cast<int64_t>(value));
  }

  bool start_object(size_t) { return open<Member>(); }
  bool start_array(size_t) { return open<Json>(); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& name) {
    std::get<std::vector<Member>>(open_.back()->value_).push_back({std::move(name), {}});
    return true;
  }

  bool parse_error(size_t position, const std::string&, const nlohmann::json::exception&) {
    error_position_ = position;
    return false;
  }

 private:
  Json& next() {
    if (++count_ > kMaxValues) fail(Fault::kLimit, "the JSON has more than {} values", kMaxValues);
    if (open_.empty()) return root_;
    if (auto* items = std::get_if<std::vector<Json>>(&open_.back()->value_)) return items->emplace_back();
    return std::get<std::vector<Member>>(open_.back()->value_).back().value;
  }

  template <typename T>
  bool add(T value) {
    next().value_.emplace<T>(std::move(value));
    return true;
  }

  template <typename T>
  bool add_number(T value) {
    const auto replaced = non_finite_.find(number_count_++);
    return replaced == non_finite_.end() ? add(value) : add(replaced->second);
  }

  template <typename Element>
  bool open() {
    if (open_.size() == kMaxDepth) fail(Fault::kLimit, "the JSON is nested more than {} deep", kMaxDepth);
    open_.emplace_back(&next())->value_.emplace<std::vector<Element>>();
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  std::map<size_t, double> non_finite_;
  Json root_;
  std::vector<Json*> open_;  // Only the last one grows, so the others stay in place.
  size_t count_ = 0;
  size_t number_count_ = 0;
  size_t error_position_ = 0;
};

Json Json::parse(std::string_view source) {
  // Nearly every file is standard, and a tokeniser's is too large to go over twice for nothing.
  if (Builder builder; builder.parse(source)) return builder.take();

  text_of_file(source);
  StandardJson standard = standardize_json(source);
  Builder builder(std::move(standard.non_finite));
  if (builder.parse(standard.source)) return builder.take();
  fail(Fault::kInvalidFile, "the JSON is malformed or truncated at byte {}", builder.error_position());
}

Json Json::read(const std::string& path) {
  Json root = parse(characters_of(MappedFile::open(path)->bytes()));
  if (!root.is_object()) fail(Fault::kInvalidFile, "expected a JSON object");
  return root;
}

Json Json::array(std::vector<Json> items) {
  Json result;
  result.value_ = std::move(items);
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
  return number != nullptr ? std::isfinite(*number) : std::holds_alternative<int64_t>(value_);
}

int64_t Json::as_integer(std::string_view what) const { return as<int64_t>(what, "an integer"); }

double Json::as_real(std::string_view what) const {
  if (const auto* whole = std::get_if<int64_t>(&value_)) return static_cast<double>(*whole);
  const double number = as<double>(what, "a number");
  if (!std::isfinite(number)) fail(Fault::kInvalidFile, "\"{}\" cannot be {}", what, serialize());
  return number;
}

bool Json::as_flag(std::string_view what) const { return as<bool>(what, "true or false"); }

const std::string& Json::as_string(std::string_view what) const { return as<std::string>(what, "a string"); }

std::span<const Json> Json::as_items(std::string_view what) const {
  if (is_null()) return {};
  return as<std::vector<Json>>(what, "an array");
}

std::span<const Json::Member> Json::as_members(std::string_view what) const {
  if (is_null()) return {};
  return as<std::vector<Member>>(what, "an object");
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
  as<std::vector<Member>>("the settings", "an object");
  auto& members = std::get<std::vector<Member>>(value_);
  std::erase_if(members, [&](const Member& member) { return member.key == key; });
  members.push_back({std::string(key), std::move(value)});
}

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

std::string Json::serialize(std::span<const std::string_view> omitted) const {
  if (is_null()) return "null";
  if (is_string()) return quote_json(std::get<std::string>(value_));
  if (const auto* value = std::get_if<bool>(&value_)) return *value ? "true" : "false";
  if (const auto* value = std::get_if<int64_t>(&value_)) return text("{}", *value);
  if (const auto* value = std::get_if<double>(&value_)) {
    if (std::isinf(*value)) return *value < 0 ? "-Infinity" : "Infinity";
    return std::isnan(*value) ? "NaN" : text("{}", *value);
  }

  std::string body;
  if (is_array()) {
    for (const Json& item : as_items(""))
      body.append(body.empty() ? "" : ",").append(item.serialize(omitted));
    return text("[{}]", body);
  }
  for (const auto& [key, value] : as_members("")) {
    if (std::ranges::count(omitted, key) != 0) continue;
    body += text("{}{}:{}", body.empty() ? "" : ",", quote_json(key), value.serialize(omitted));
  }
  return text("{{{}}}", body);
}

void refuse_set(const Json& settings, std::initializer_list<std::string_view> keys, HarmlessKeys neutral) {
  for (const std::string_view key : keys) {
    if (settings.has(key)) expect_harmless("", key, settings[key].serialize(), neutral);
  }
}

std::string quote_json(std::string_view characters) {
  constexpr std::string_view kSpecial = "\"\\\b\f\n\r\t";
  constexpr std::string_view kEscapes = "\"\\bfnrt";
  std::string quoted(1, '"');
  for (const char character : characters) {
    if (const size_t index = kSpecial.find(character); index != std::string_view::npos) {
      quoted += {'\\', kEscapes[index]};
    } else if (static_cast<unsigned char>(character) < ' ') {
      quoted += text("\\u{:04x}", static_cast<int>(character));
    } else {
      quoted += character;
    }
  }
  return quoted += '"';
}

}  // namespace doppio
