// config.json, or a part of it, with what transformers assumes for the keys that it leaves out.
#pragma once

#include "core/tensor.h"
#include "formats/json.h"

namespace doppio::models {

class Config {
 public:
  static constexpr int64_t kLargestSize = INT32_MAX;
  static constexpr int64_t kMostLayers = 4096;

  // `given` must outlive it. `defaults` is a JSON object.
  Config(const Json& given, const char* defaults) : given_(given), defaults_(Json::parse(defaults)) {}

  const Json& given() const { return given_; }

  // Whether the defaults have the key, even as null.
  bool expects(std::string_view key) const { return defaults_.mentions(key); }

  // An explicit null means "none", not the default.
  const Json& operator[](std::string_view key) const {
    return given_.mentions(key) ? given_[key] : defaults_[key];
  }

  bool has(std::string_view key) const { return !(*this)[key].is_null(); }
  bool flag(std::string_view key) const { return has(key) && (*this)[key].as_flag(key); }
  const std::string& string(std::string_view key) const { return (*this)[key].as_string(key); }
  int64_t integer(std::string_view key) const { return (*this)[key].as_integer(key); }
  int64_t size(std::string_view key, int64_t largest = kLargestSize) const;
  double positive(std::string_view key) const;
  double positive(std::string_view key, double fallback) const { return has(key) ? positive(key) : fallback; }

  // Counts as read the keys of a part that this model does not have.
  void ignore(std::initializer_list<std::string_view> keys) const {
    for (const std::string_view key : keys) static_cast<void>(given_[key]);
  }

  // Fails unless the key has its default value.
  void expect_default(std::string_view key) const;
  [[noreturn]] void refuse(std::string_view key) const;

 private:
  const Json& given_;
  Json defaults_;
};

// These reject a size under 1, and a number that is not above 0.
int64_t as_size(const Json& value, std::string_view key, int64_t largest = Config::kLargestSize);
double as_positive(const Json& value, std::string_view key);

[[noreturn]] void refuse_value(std::string_view key, const Json& value);

// "bos_token_id" and the like hold nothing, an id or a list.
Integers read_token_ids(const Json& config, std::string_view key);

// Whether one of the classes that config.json lists under "architectures" ends so.
bool has_class(const Json& root, std::string_view ending);

// transformers ignores a key that it does not know, so such a key is harmless. That cannot be said of a file
// from a later version than the one that doppio follows.
bool is_from_later_transformers(const Json& root);

// For such a file, or one that comes with code of its own: fails on a key of `parts` that nothing has read,
// unless it cannot change a result.
void refuse_unknown_keys(const Json& root, std::span<const Json* const> parts);

// The same for any file.
void refuse_unread_keys(const Json& part);

}  // namespace doppio::models
