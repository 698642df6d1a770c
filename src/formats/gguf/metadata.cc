#include "formats/gguf/metadata.h"

#include "core/convert.h"
#include "core/error.h"
#include "formats/json.h"

namespace doppio::gguf {
namespace {

bool is_number(DType dtype) { return is_integer(dtype) || is_floating(dtype); }
bool is_flag(DType dtype) { return dtype == DType::kBool; }
bool is_whole(DType dtype) { return is_integer(dtype) || is_flag(dtype); }
bool is_string(DType dtype) { return dtype == DType::kString; }

// As JSON, but for an array, which gives its type and size.
std::string spell_value(const Tensor& value) {
  if (value.rank() != 0) return describe(value);
  if (is_string(value.dtype())) return quote_json(value.string(0));
  if (is_flag(value.dtype())) return *value.data<bool>() ? "true" : "false";
  if (is_integer(value.dtype())) return text("{}", value.to_integers()[0]);
  return text("{}", value.to_floats()[0]);
}

}  // namespace

const Tensor& Metadata::find(std::string_view key, int rank, bool (*accepts)(DType),
                             const char* wanted) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) fail(Fault::kInvalidFile, "the key \"{}\" is missing", key);
  const Tensor& value = found->second;
  if (value.rank() != rank || !accepts(value.dtype())) {
    fail(Fault::kInvalidFile, "the key \"{}\" must be {}, but is {}", key, wanted,
         value.rank() == 0 ? name_of(value.dtype()) : describe(value));
  }
  read_keys_.emplace(key);
  return value;
}

bool Metadata::is_array(std::string_view key) const {
  const auto found = entries_.find(key);
  return found != entries_.end() && found->second.rank() == 1;
}

int64_t Metadata::integer(std::string_view key) const {
  const Tensor& value = find(key, 0, is_integer, "an integer");
  const int64_t number = value.to_integers()[0];
  if (number < 0 && !is_signed(value.dtype())) fail(Fault::kInvalidFile, "the key \"{}\" is too large", key);
  return number;
}

double Metadata::real(std::string_view key) const {
  return find(key, 0, is_number, "a number").to_doubles()[0];
}

bool Metadata::flag(std::string_view key) const { return *find(key, 0, is_flag, "a flag").data<bool>(); }

std::string Metadata::string(std::string_view key) const {
  return std::string(find(key, 0, is_string, "a string").string(0));
}

int64_t Metadata::integer(std::string_view key, int64_t fallback) const {
  return has(key) ? integer(key) : fallback;
}

double Metadata::real(std::string_view key, double fallback) const { return has(key) ? real(key) : fallback; }

bool Metadata::flag(std::string_view key, bool fallback) const { return has(key) ? flag(key) : fallback; }

std::string Metadata::string(std::string_view key, std::string_view fallback) const {
  return has(key) ? string(key) : std::string(fallback);
}

Integers Metadata::integers(std::string_view key) const {
  return find(key, 1, is_whole, "an array of integers").to_integers();
}

std::vector<float> Metadata::reals(std::string_view key) const {
  return find(key, 1, is_number, "an array of numbers").to_floats();
}

std::vector<std::string_view> Metadata::strings(std::string_view key) const {
  const Tensor& value = find(key, 1, is_string, "an array of strings");
  std::vector<std::string_view> views(value.size());
  for (int64_t index = 0; index < value.size(); ++index) views[index] = value.string(index);
  return views;
}

void Metadata::refuse_unread(std::string_view prefix, HarmlessKeys harmless) const {
  for (const auto& [key, value] : entries_) {
    if (key.starts_with(prefix) && !read_keys_.contains(key))
      expect_harmless(prefix, key.substr(prefix.size()), spell_value(value), harmless);
  }
}

void Metadata::set_integer(std::string_view key, int64_t value) {
  const Tensor wide = Tensor::from(Integers{value}, {});
  set(key, value >= 0 && value <= UINT32_MAX ? convert(wide, DType::kUint32) : wide);
}

void Metadata::set_real(std::string_view key, double value) {
  set(key, Tensor::scalar(value, DType::kFloat32));
}

void Metadata::set_flag(std::string_view key, bool value) {
  set(key, Tensor::scalar(value ? 1 : 0, DType::kBool));
}

void Metadata::set_string(std::string_view key, std::string value) {
  set(key, Tensor::from_strings({std::move(value)}, {}));
}

void Metadata::set_integers(std::string_view key, const Integers& values) {
  set(key, convert(Tensor::from(values), DType::kInt32));
}

void Metadata::set_strings(std::string_view key, std::vector<std::string> values) {
  const auto count = static_cast<int64_t>(values.size());
  set(key, Tensor::from_strings(std::move(values), {count}));
}

void Metadata::set(std::string_view key, Tensor value) { entries_[std::string(key)] = std::move(value); }

void Metadata::erase(std::string_view key) { entries_.erase(std::string(key)); }

}  // namespace doppio::gguf
