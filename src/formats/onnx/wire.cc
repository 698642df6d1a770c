#include "formats/onnx/wire.h"

#include "core/error.h"

namespace doppio::onnx_format {
namespace {

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct Field {
  uint64_t number = 0;
  bool is_delimited = false;
  std::string_view contents;
  std::string_view whole;
};

[[noreturn]] void fail_malformed() {
  fail(Fault::kInvalidFile, "expected an ONNX model, but this is not one, or it is truncated or damaged");
}

uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(rest.front());
    rest.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  fail_malformed();
}

Field take_field(std::string_view& rest) {
  const std::string_view start = rest;
  const uint64_t tag = take_varint(rest);
  Field field;
  field.number = tag >> 3;
  field.is_delimited = (tag & 7) == kDelimited;

  uint64_t size = 0;
  if ((tag & 7) == kVarint) {
    take_varint(rest);
  } else if ((tag & 7) == kFixed64 || (tag & 7) == kFixed32) {
    size = (tag & 7) == kFixed64 ? 8 : 4;
  } else if (field.is_delimited) {
    size = take_varint(rest);
  } else {
    fail_malformed();
  }
  if (field.number == 0) fail_malformed();
  if (size > rest.size()) {
    fail(Fault::kInvalidFile,
         "the file is truncated, or is not an ONNX model: expected {} more bytes, found {}", size,
         rest.size());
  }
  field.contents = rest.substr(0, size);
  rest.remove_prefix(size);
  field.whole = start.substr(0, start.size() - rest.size());
  return field;
}

void append_varint(std::string& target, uint64_t value) {
  for (; value >= 0x80; value >>= 7) target += static_cast<char>(value | 0x80);
  target += static_cast<char>(value);
}

enum class Message { kModel, kFunction, kGraph, kNode, kAttribute, kSparseTensor, kTensor, kRawData };

struct Nesting {
  Message parent;
  uint32_t field;
  Message child;
};

// Every path in onnx.proto from a model to a tensor that the importer reads.
constexpr Nesting kNestings[] = {
    {Message::kModel, 7, Message::kGraph},
    {Message::kModel, 25, Message::kFunction},
    {Message::kFunction, 7, Message::kNode},
    {Message::kFunction, 11, Message::kAttribute},
    {Message::kGraph, 1, Message::kNode},
    {Message::kGraph, 5, Message::kTensor},
    {Message::kGraph, 15, Message::kSparseTensor},
    {Message::kNode, 5, Message::kAttribute},
    {Message::kAttribute, 5, Message::kTensor},
    {Message::kAttribute, 6, Message::kGraph},
    {Message::kAttribute, 22, Message::kSparseTensor},
    {Message::kSparseTensor, 1, Message::kTensor},
    {Message::kSparseTensor, 2, Message::kTensor},
    {Message::kTensor, 9, Message::kRawData},
};

class Stripper {
 public:
  Stripper(const char* file, uint32_t nesting_limit) : file_(file), nesting_limit_(nesting_limit) {}

  std::string strip(std::string_view contents, Message kind, uint32_t depth) const {
    if (kind == Message::kRawData) {
      const FileRange range{static_cast<uint64_t>(contents.data() - file_), contents.size()};
      return {reinterpret_cast<const char*>(&range), sizeof range};
    }
    if (kind == Message::kGraph && depth++ > nesting_limit_) {
      fail(Fault::kLimit, "subgraphs nest deeper than the nesting limit of {}", nesting_limit_);
    }

    std::string result;
    while (!contents.empty()) {
      const Field field = take_field(contents);
      const Nesting* nesting = find_nesting(kind, field);
      if (nesting == nullptr) {
        result += field.whole;
        continue;
      }
      const std::string child = strip(field.contents, nesting->child, depth);
      append_varint(result, field.number << 3 | kDelimited);
      append_varint(result, child.size());
      result += child;
    }
    return result;
  }

 private:
  static const Nesting* find_nesting(Message parent, const Field& field) {
    for (const Nesting& nesting : kNestings) {
      if (field.is_delimited && nesting.parent == parent && nesting.field == field.number) return &nesting;
    }
    return nullptr;
  }

  const char* file_;
  uint32_t nesting_limit_;
};

}  // namespace

std::string strip_raw_data(std::string_view model, uint32_t nesting_limit) {
  return Stripper(model.data(), nesting_limit).strip(model, Message::kModel, 0);
}

std::vector<std::string_view> find_fields(std::string_view message, uint32_t number) {
  std::vector<std::string_view> found;
  while (!message.empty()) {
    const Field field = take_field(message);
    if (field.is_delimited && field.number == number) found.push_back(field.contents);
  }
  return found;
}

}  // namespace doppio::onnx_format
