// Tensors of strings.

#include "onnxruntime/entry.h"
#include "onnxruntime/value.h"

namespace doppio::ort {
namespace {

std::vector<std::string>& strings_in(const Value& value) {
  if (!value.strings) reject("the value is not a tensor of strings");
  return *value.strings;
}

std::string& string_at(const Value& value, size_t index) {
  check_index(index, strings_in(value).size());
  return strings_in(value)[index];
}

void fill_strings(Value& value, const char* const* texts, size_t count) {
  if (count != strings_in(value).size()) reject("the number of strings does not match the shape");
  for (size_t index = 0; index < count; ++index)
    string_at(value, index) = &required(list_of(texts, count)[index]);
}

void fill_string(Value& value, std::string_view text, size_t index) { string_at(value, index) = text; }

void resize_string(Value& value, size_t index, size_t length, char*& result) {
  string_at(value, index).resize(length);
  result = string_at(value, index).data();
}

void total_length(const Value& value, size_t& result) {
  result = 0;
  for (const std::string& text : strings_in(value)) result += text.size();
}

void string_length(const Value& value, size_t index, size_t& result) {
  result = string_at(value, index).size();
}

void read_string(const Value& value, size_t room, size_t index, char* buffer) {
  const std::string& text = string_at(value, index);
  if (room < text.size()) reject("the buffer is too small for the string", Code::kFail);
  text.copy(list_of(buffer, text.size()).data(), text.size());
}

void read_strings(const Value& value, char* buffer, size_t room, size_t* offsets, size_t count) {
  size_t length = 0;
  total_length(value, length);
  if (count != strings_in(value).size()) reject("there must be one offset for each string", Code::kFail);
  if (room < length) reject("the buffer is too small for the strings", Code::kFail);

  char* first = list_of(buffer, length).data();
  size_t offset = 0;
  for (size_t index = 0; index < count; ++index) {
    list_of(offsets, count)[index] = offset;
    offset += string_at(value, index).copy(first + offset, length - offset);
  }
}

}  // namespace

void add_string_entries(Table& table) {
  table.add<fill_strings>("FillStringTensor");
  table.add<fill_string>("FillStringTensorElement");
  table.add<resize_string>("GetResizedStringTensorElementBuffer");
  table.add<total_length>("GetStringTensorDataLength");
  table.add<string_length>("GetStringTensorElementLength");
  table.add<read_string>("GetStringTensorElement");
  table.add<read_strings>("GetStringTensorContent");
}

}  // namespace doppio::ort
