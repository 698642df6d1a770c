#include "formats/npy_header.h"

#include <charconv>

#include "core/error.h"
#include "core/shape.h"

namespace doppio {
namespace {

// Reads the literals that NumPy writes: {'descr': '<f4', 'fortran_order': False, 'shape': (1, 3), }
class Literal {
 public:
  explicit Literal(std::string_view rest) : rest_(rest) {}

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_expecting(token);
  }

  std::string string() {
    const bool is_single = accept("'");
    if (!is_single) expect("\"");
    const size_t end = rest_.find(is_single ? '\'' : '"');
    if (end == std::string_view::npos) fail_expecting("a closing quote");
    std::string result(rest_.substr(0, end));
    rest_.remove_prefix(end + 1);
    return result;
  }

  bool boolean() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }

  Shape tuple() {
    Shape shape;
    expect("(");
    while (!accept(")")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
      if (error != std::errc() || shape.back() < 0) fail_expecting("a size");
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2's long integers.
      accept(",");
    }
    return shape;
  }

 private:
  [[noreturn]] static void fail_expecting(std::string_view what) {
    fail(Fault::kInvalidFile, "the .npy header is malformed: expected {}", what);
  }

  std::string_view rest_;
};

Bytes take(Bytes& bytes, size_t count) {
  if (count > bytes.size()) fail(Fault::kInvalidFile, "the file is truncated inside its .npy header");
  const Bytes taken = bytes.first(count);
  bytes = bytes.subspan(count);
  return taken;
}

}  // namespace

NpyHeader NpyHeader::parse(Bytes& bytes) {
  take(bytes, kNpyMagic.size());
  const auto version = static_cast<int>(take(bytes, 2)[0]);
  if (version < 1 || version > 3)
    fail(Fault::kUnsupported, "expected .npy version 1 to 3, found {}", version);

  size_t length = 0;
  const Bytes length_bytes = take(bytes, version == 1 ? 2 : 4);
  for (size_t index = length_bytes.size(); index-- > 0;)
    length = length << 8 | static_cast<size_t>(length_bytes[index]);

  NpyHeader header;
  bool has_shape = false;
  Literal literal(characters_of(take(bytes, length)));
  literal.expect("{");
  while (!literal.accept("}")) {
    const std::string key = literal.string();
    literal.expect(":");
    if (key == "descr") {
      if (literal.accept("["))
        fail(Fault::kUnsupported, "expected an array of numbers, found a structured one");
      header.descr = literal.string();
    } else if (key == "fortran_order") {
      header.is_fortran_order = literal.boolean();
    } else if (key == "shape") {
      header.shape = literal.tuple();
      has_shape = true;
    } else {
      fail(Fault::kInvalidFile, "the .npy header has an unknown key \"{}\"", key);
    }
    literal.accept(",");
  }
  if (!has_shape || header.descr.size() < 2)
    fail(Fault::kInvalidFile, "the .npy header lacks a shape or a type");
  return header;
}

std::string NpyHeader::serialize() const {
  constexpr int64_t kAlignment = 64;
  constexpr int64_t kPrefix = kNpyMagic.size() + 4;
  std::string sizes;
  for (const int64_t size : shape) sizes += text("{}, ", size);
  std::string literal = text("{{'descr': '{}', 'fortran_order': {}, 'shape': ({}), }}", descr,
                             is_fortran_order ? "True" : "False", sizes);
  literal.resize(round_up(kPrefix + std::ssize(literal) + 1, kAlignment) - kPrefix, ' ');
  literal.back() = '\n';

  const char version_and_length[] = {1, 0, static_cast<char>(literal.size() & 0xff),
                                     static_cast<char>(literal.size() >> 8)};
  return std::string(kNpyMagic).append(version_and_length, sizeof version_and_length) + literal;
}

}  // namespace doppio
