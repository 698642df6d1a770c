// Text that remembers which of its bytes quote a message. A chat template's output is such a text, so that
// only what the template itself wrote can become a control token.
#pragma once

#include <string>
#include <string_view>

#include "core/function_ref.h"

namespace doppio {

class MarkedText {
 public:
  MarkedText() = default;
  MarkedText(const char* characters) : MarkedText(std::string(characters)) {}
  MarkedText(std::string characters, bool is_quoted = false)
      : characters_(std::move(characters)), marks_(characters_.size(), is_quoted ? kQuoted : kOwn) {}

  const std::string& string() const { return characters_; }
  std::string_view view() const { return characters_; }
  size_t size() const { return characters_.size(); }

  // For these two, `inner` is a view into this text.
  MarkedText part(std::string_view inner) const;
  bool quotes_any(std::string_view inner) const;

  // The end of the run of bytes that are marked as the one at `offset` is.
  size_t end_of_run(size_t offset) const;

  MarkedText& operator+=(const MarkedText& other);
  friend MarkedText operator+(MarkedText left, const MarkedText& right) { return std::move(left += right); }

  // `write` appends what a character becomes, which takes that character's mark. `rest` is the text after it.
  MarkedText rewrite(
      FunctionRef<void(char32_t code, std::string_view rest, std::string& result)> write) const;

 private:
  static constexpr char kOwn = 0;
  static constexpr char kQuoted = 1;

  std::string_view marks_of(std::string_view inner) const;

  std::string characters_;
  std::string marks_;  // One for each byte.
};

}  // namespace doppio
