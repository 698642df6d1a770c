// JSON values. nlohmann's header is slow to compile, so json.cc alone includes it.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace doppio::cli {

// Copies share their contents. An object keeps its members in the order of insertion.
class Json {
 public:
  Json();  // null
  Json(bool value);
  Json(int64_t value);
  Json(double value);  // NaN and the infinities become null.
  Json(std::string_view value);
  Json(const std::string& value) : Json(std::string_view(value)) {}
  Json(const char* value) : Json(std::string_view(value)) {}
  Json(std::integral auto value) : Json(static_cast<int64_t>(value)) {}

  template <typename Item>
  Json(const std::vector<Item>& items) : Json(array()) {
    for (const Item& item : items) append(item);
  }

  static Json array();
  static Json object(std::initializer_list<std::pair<std::string_view, Json>> members = {});
  static Json parse(const std::string& text, const std::string& origin);

  void append(const Json& item);
  void set(std::string_view key, const Json& value);
  std::optional<double> number(const std::string& key) const;

  // On one line, with its line break.
  std::string text() const;
  void print() const;

 private:
  std::shared_ptr<nlohmann::ordered_json> value_;
};

}  // namespace doppio::cli
