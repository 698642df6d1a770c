// JSON documents, as the standard has them or as Python writes them. nlohmann's header is slow to compile, so
// json.cc alone includes it.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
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

  Json() = default;  // Null.
  Json(std::same_as<bool> auto value) : value_(value) {}
  Json(double value) : value_(value) {}
  Json(std::string value) : value_(Boxed(std::move(value))) {}
  Json(std::string_view value) : Json(std::string(value)) {}
  Json(const char* value) : Json(std::string(value)) {}

  template <std::integral T>
  requires(!std::same_as<T, bool>) Json(T value) : value_(static_cast<int64_t>(value)) {
    if (std::is_unsigned_v<T> && static_cast<int64_t>(value) < 0) value_ = static_cast<uint64_t>(value);
  }

  template <typename Item>
  Json(const std::vector<Item>& items) : Json(array({items.begin(), items.end()})) {}

  static Json array(std::vector<Json> items = {});
  static Json object(std::initializer_list<Member> members = {});

  // An array that can only be written, and so is kept as text. T is float, double, int64_t or uint64_t.
  template <typename T>
  static Json numbers(const T* first, size_t count);

  // The text is UTF-8, perhaps after a byte order mark.
  static Json parse(std::string_view source);
  static Json read(const std::string& path);  // Its errors do not name the path.

  // Without Python's extensions, and with no limit on its size. Errors start with `what`.
  static Json parse_standard(std::string_view source, std::string_view what, size_t max_depth);

  bool is_null() const { return std::holds_alternative<std::monostate>(value_); }
  bool is_flag() const { return std::holds_alternative<bool>(value_); }
  bool is_integer() const { return std::holds_alternative<int64_t>(value_); }
  bool is_unsigned() const;  // An integer from 0 to 2^64 - 1.
  bool is_string() const { return std::holds_alternative<Boxed<std::string>>(value_); }
  bool is_number() const;  // And finite.
  bool is_array() const { return std::holds_alternative<Boxed<std::vector<Json>>>(value_); }
  bool is_object() const { return std::holds_alternative<Boxed<std::vector<Member>>>(value_); }

  int64_t as_integer(std::string_view what) const;
  uint64_t as_unsigned(std::string_view what) const;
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
  void append(Json item);  // To an array.

  // Fails on a member that is not null, was never asked for by its key, and is not among `harmless`. It does
  // not look inside the members.
  void refuse_unread(HarmlessKeys harmless) const;

  // Compact standard JSON, for other programs. A float keeps its point, NaN and the infinities become null,
  // and bytes that are not UTF-8 are replaced.
  std::string dump() const;

  // Compact text that parse() reads back, in which equal numbers are spelled alike. It leaves out the members
  // of any object that have one of these keys.
  std::string serialize(std::span<const std::string_view> omitted = {}) const;

 private:
  class Builder;
  struct Writer;

  // On the heap, so that a value takes 16 bytes: a tensor in a request has millions.
  template <typename T>
  class Boxed {
   public:
    explicit Boxed(T value = {}) : value_(std::make_unique<T>(std::move(value))) {}
    Boxed(const Boxed& other) : Boxed(*other) {}
    Boxed(Boxed&&) noexcept = default;
    Boxed& operator=(const Boxed& other) { return *this = Boxed(other); }
    Boxed& operator=(Boxed&&) noexcept = default;

    T& operator*() const { return *value_; }

   private:
    std::unique_ptr<T> value_;
  };

  struct Verbatim {
    std::string text;
  };

  const Json* find(std::string_view key) const;

  template <typename T>
  const T& as(std::string_view what, const char* wanted) const;

  // A uint64_t is beyond int64_t's range.
  [[no_unique_address]] std::variant<std::monostate, bool, int64_t, uint64_t, double, Boxed<std::string>,
                                     Boxed<std::vector<Json>>, Boxed<std::vector<Member>>, Boxed<Verbatim>>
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
