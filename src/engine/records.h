// The encoding of an engine's structure: a number is 8 bytes, little-endian, and a text is its length and
// then its bytes.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>

#include "core/error.h"

namespace doppio::engine {

static_assert(std::endian::native == std::endian::little);

class Writer {
 public:
  template <typename Number>
  Writer& number(Number value) {
    const auto wide = static_cast<int64_t>(value);
    bytes_.append(reinterpret_cast<const char*>(&wide), sizeof wide);
    return *this;
  }

  Writer& text(std::string_view value) {
    number(value.size()).bytes_ += value;
    return *this;
  }

  // Its length, and what `write` makes of each item.
  template <typename Items, typename Write>
  void list(const Items& items, Write write) {
    number(std::size(items));
    for (const auto& item : items) write(item);
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  template <typename Number = int64_t>
  Number number() {
    int64_t value = 0;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return static_cast<Number>(value);
  }

  std::string_view view() { return take(number<uint64_t>()); }
  std::string text() { return std::string(view()); }

  // Calls `read` for each item, which must take something: that bounds a false length.
  template <typename Read>
  void list(Read read) {
    for (auto count = number<uint64_t>(); count > 0; --count) read();
  }

 private:
  std::string_view take(uint64_t size) {
    if (size > rest_.size())
      fail(Fault::kInvalidFile, "the engine is malformed: a record runs past its section");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
};

}  // namespace doppio::engine
