// JSON documents, as the standard has them or as Python writes them. The parser's heavy header stays in
// json.cc.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "formats/harmless_keys.h"

namespace doppio {

// A value of the wrong type is an error that names it: by its key, or as `what`. A member that is null counts
// as missing, and so does any member of a value that is no object. Members record that they were read, so
// only one thread at a time may use a document.
class Json {
 public:
  struct Member;

  // The text is UTF-8, perhaps after a byte order mark.
  static Json parse(std::string_view source);
  static Json read(const std::string& path);  // Its errors do not name the path.

  static Json array(std::vector<Json> items);

  bool is_null() const { return std::holds_alternative<std::monostate>(value_); }
  bool is_string() const { return std::holds_alternative<std::string>(value_); }
  bool is_number() const;  // And finite.
  bool is_array() const { return std::holds_alternative<std::vector<Json>>(value_); }
  bool is_object() const { return std::holds_alternative<std::vector<Member>>(value_); }

  int64_t as_integer(std::string_view what) const;
  double as_real(std::string_view what) const;  // Rejects NaN and the infinities.
  bool as_flag(std::string_view what) const;
  const std::string& as_string(std::string_view what) const;
  std::span<const Json> as_items(std::string_view what) const;      // None if this is null.
  std::span<const Member> as_members(std::string_view what) const;  // Likewise.

  // A linear search: walk a large object with members().
  const Json& operator[](std::string_view key) const;

  // These two do not count as reading the member.
  bool has(std::string_view key) const;
  bool mentions(std::string_view key) const;  // Even as null.

  int64_t integer(std::string_view key) const { return (*this)[key].as_integer(key); }
  double real(std::string_view key) const { return (*this)[key].as_real(key); }
  const std::string& string(std::string_view key) const { return (*this)[key].as_string(key); }
  std::span<const Json> items(std::string_view key) const { return (*this)[key].as_items(key); }
  std::span<const Member> members(std::string_view key) const;

  int64_t integer(std::string_view key, int64_t fallback) const;
  double real(std::string_view key, double fallback) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string string(std::string_view key, std::string_view fallback) const;

  // Replaces or adds a member of an object.
  void set(std::string_view key, Json value);

  // Fails on a member that is not null, was never asked for by its key, and is not among `harmless`. It does
  // not look inside the members.
  void refuse_unread(HarmlessKeys harmless) const;

  // Compact text, without the members of any object that have one of these keys.
  std::string serialize(std::span<const std::string_view> omitted = {}) const;

 private:
  class Builder;

  const Json* find(std::string_view key) const;

  template <typename T>
  const T& as(std::string_view what, const char* wanted) const;

  std::variant<std::monostate, bool, int64_t, double, std::string, std::vector<Json>, std::vector<Member>>
      value_;
  mutable bool was_read_ = false;  // As a member, by its key.
};

struct Json::Member {
  std::string key;
  Json value;
};

// Fails if `settings` gives one of `keys` a value other than null, or than one of `neutral`.
void refuse_set(const Json& settings, std::initializer_list<std::string_view> keys,
                HarmlessKeys neutral = {});

// `characters` as a JSON string. Only what must be is escaped.
std::string quote_json(std::string_view characters);

}  // namespace doppio
