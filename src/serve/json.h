// Reading a request's JSON, and writing a response's. json.cc alone includes nlohmann's header.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace doppio::serve {

// A member that an object may have.
struct Member {
  const char* name;
  const char* neutral = nullptr;  // If given, a JSON list of its only values: those that ask for nothing.
};

// A place in a document. Reading it as what it is not throws a Refusal that names the place.
class Field {
 public:
  static Field parse(std::string_view text);

  // False if it is missing or null.
  explicit operator bool() const;
  bool is_string() const;
  bool is_list() const;

  // Whether it is missing, null, false, or an empty string, list or object.
  bool is_unset() const;

  // The members of something that is missing are missing too.
  Field operator[](const char* key) const;
  Field first() const;
  std::vector<Field> items(size_t fewest, size_t most) const;

  const std::string& string() const;
  std::string string(const char* fallback) const { return *this ? string() : fallback; }
  bool boolean(bool fallback) const;
  double number(double lowest, double highest, double fallback) const;
  int64_t integer(int64_t lowest, int64_t highest) const;
  int64_t integer(int64_t lowest, int64_t highest, int64_t fallback) const {
    return *this ? integer(lowest, highest) : fallback;
  }

  // The elements of a list, and of the lists in it. T is bool, int64_t, uint64_t, double or std::string.
  template <typename T>
  std::vector<T> flatten() const;

  // Ignoring a member could give the client something other than what it asked for. So any that is in neither
  // list is refused, unless it is null or empty.
  void expect_only(std::span<const Member> members, std::span<const Member> more = {}) const;

  // `complaint` follows the field's name.
  [[noreturn]] void refuse(std::string_view complaint, const char* code = "") const;

 private:
  Field(std::shared_ptr<const nlohmann::json> value, std::string name)
      : value_(std::move(value)), name_(std::move(name)) {}

  Field item(size_t index) const;
  void expect(bool is_right, std::string_view what) const;

  std::shared_ptr<const nlohmann::json> value_;  // Shares the ownership of the document.
  std::string name_;
};

// A value that is already text, so a tensor of a million numbers needs no tree.
class Json {
 public:
  Json() = default;
  Json(std::string_view text);  // Bytes that are not UTF-8 are replaced.
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  Json(bool value) : text_(value ? "true" : "false") {}
  Json(std::integral auto value) : text_(std::to_string(value)) {}

  static Json list(std::initializer_list<Json> items = {});
  static Json object(std::initializer_list<std::pair<std::string_view, Json>> members = {});

  // T is float, double, int64_t or uint64_t. They must be finite.
  template <typename T>
  static Json numbers(const T* first, size_t count);

  void append(const Json& item);
  void set(std::string_view key, const Json& value);

  const std::string& text() const { return text_; }

 private:
  // Puts `parts` before the closing bracket.
  void insert(std::initializer_list<std::string_view> parts);

  std::string text_ = "null";
};

}  // namespace doppio::serve
