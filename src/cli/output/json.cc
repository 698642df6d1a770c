#include "cli/output/json.h"

#include <cstdio>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "formats/printable.h"

namespace doppio::cli {

using Value = nlohmann::ordered_json;

Json::Json() : value_(std::make_shared<Value>()) {}
Json::Json(bool value) : Json() { *value_ = value; }
Json::Json(int64_t value) : Json() { *value_ = value; }
Json::Json(double value) : Json() { *value_ = value; }
Json::Json(std::string_view value) : Json() { *value_ = std::string(value); }

Json Json::array() {
  Json result;
  *result.value_ = Value::array();
  return result;
}

Json Json::object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json result;
  *result.value_ = Value::object();
  for (const auto& [key, value] : members) result.set(key, value);
  return result;
}

Json Json::parse(const std::string& text, const std::string& origin) {
  Json result;
  *result.value_ = Value::parse(text, nullptr, /*allow_exceptions=*/false);
  if (result.value_->is_discarded()) throw std::runtime_error(origin + " is not valid JSON");
  return result;
}

void Json::append(const Json& item) { value_->push_back(*item.value_); }

void Json::set(std::string_view key, const Json& value) { (*value_)[std::string(key)] = *value.value_; }

std::optional<double> Json::number(const std::string& key) const {
  const auto member = value_->find(key);
  if (member == value_->end() || !member->is_number()) return std::nullopt;
  return member->get<double>();
}

std::string Json::text() const {
  // Names come from model files, and need not be UTF-8.
  return printable_json(value_->dump(-1, ' ', false, Value::error_handler_t::replace)) + '\n';
}

void Json::print() const { std::fputs(text().c_str(), stdout); }

}  // namespace doppio::cli
