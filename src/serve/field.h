// Reading a request's JSON, with errors that name the place and the values that it may have.
#pragma once

#include <memory>

#include "formats/json.h"

namespace doppio::serve {

// A member that an object may have.
struct Member {
  const char* name;
  const char* neutral = nullptr;  // If given, a JSON list of its only values: those that ask for nothing.
};

// A place in a document. Reading it as what it is not throws a Refusal that names the place.
class Field {
 public:
  Field() = default;  // Missing.

  static Field parse(std::string_view text);

  // False if it is missing or null.
  explicit operator bool() const;
  bool is_string() const;
  bool is_list() const;
  bool is_object() const;
  const std::string& name() const { return name_; }

  // Null if it is missing.
  const Json& json() const;

  // Whether it is missing, null, false, or an empty string, list or object.
  bool is_unset() const;

  // The members of something that is missing are missing too.
  Field operator[](const char* key) const;
  Field first() const;
  std::vector<Field> items(size_t fewest, size_t most) const;
  std::vector<Field> items(size_t most) const { return *this ? items(0, most) : std::vector<Field>(); }
  std::vector<std::pair<std::string, Field>> members(size_t most) const;

  const std::string& string() const;
  std::string string(const char* fallback) const { return *this ? string() : fallback; }
  std::string one_of(std::initializer_list<std::string_view> words, const char* fallback = nullptr) const;
  std::string object_text() const;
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
  Field(std::shared_ptr<const Json> value, std::string name)
      : value_(std::move(value)), name_(std::move(name)) {}

  std::span<const Json> elements() const { return value_->as_items(name_); }
  Field item(size_t index) const;
  void expect(bool is_right, std::string_view what) const;

  std::shared_ptr<const Json> value_;  // Shares the ownership of the document.
  std::string name_;
};

}  // namespace doppio::serve
