#include "formats/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/file.h"

namespace doppio {
namespace {

constexpr size_t kMaxDepth = 64;
constexpr size_t kMaxValues = size_t{1} << 24;  // The largest tokenisers have two million.

}  // namespace

// Receives the parser's events.
class Json::Builder {
 public:
  explicit Builder(Json& root) : root_(root) {}

  bool null() { return add(std::monostate()); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(nlohmann::json::binary_t&) { return false; }

  bool number_unsigned(uint64_t value) {
    return value > INT64_MAX ? add(static_cast<double>(value)) : add(static_cast<int64_t>(value));
  }

  bool start_object(size_t) { return open<Member>(); }
  bool start_array(size_t) { return open<Json>(); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& name) {
    std::get<std::vector<Member>>(open_.back()->value_).push_back({std::move(name), {}});
    return true;
  }

  static bool parse_error(size_t position, const std::string&, const nlohmann::json::exception&) {
    fail(Fault::kInvalidFile, "the JSON is malformed or truncated at byte {}", position);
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

  Json& root_;
  std::vector<Json*> open_;  // Only the last one grows, so the others stay in place.
  size_t count_ = 0;
};

Json Json::parse(std::string_view source) {
  Json root;
  Builder builder(root);
  nlohmann::json::sax_parse(source.data(), source.data() + source.size(), &builder);
  return root;
}

Json Json::read(const std::string& path) {
  Json root = parse(characters_of(MappedFile::open(path)->bytes()));
  if (!root.is_object()) fail(Fault::kInvalidFile, "expected a JSON object");
  return root;
}

template <typename T>
const T& Json::as(std::string_view what, const char* wanted) const {
  if (const T* value = std::get_if<T>(&value_)) return *value;
  if (is_null()) fail(Fault::kInvalidFile, "\"{}\" is missing", what);
  fail(Fault::kInvalidFile, "\"{}\" must be {}", what, wanted);
}

int64_t Json::as_integer(std::string_view what) const { return as<int64_t>(what, "an integer"); }

double Json::as_real(std::string_view what) const {
  if (const auto* whole = std::get_if<int64_t>(&value_)) return static_cast<double>(*whole);
  return as<double>(what, "a number");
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

const Json& Json::operator[](std::string_view key) const {
  static const Json kNull;
  const Json* found = &kNull;
  // The last of a repeated key counts, as in Python.
  for (const Member& member : is_object() ? as_members(key) : std::span<const Member>()) {
    if (member.key == key) found = &member.value;
  }
  return *found;
}

bool Json::mentions(std::string_view key) const {
  const auto matches = [&](const Member& member) { return member.key == key; };
  return is_object() && std::ranges::any_of(as_members(key), matches);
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
  if (const auto* value = std::get_if<double>(&value_)) return text("{}", *value);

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
