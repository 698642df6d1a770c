// Sets of Unicode characters, and the bytes that spell them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/expressions.h"

namespace doppio::grammar {

constexpr char32_t kLastCharacter = 0x10FFFF;

class CharacterSet {
 public:
  struct Range {
    char32_t first;
    char32_t last;
  };

  explicit CharacterSet(std::vector<Range> ranges);
  static CharacterSet all() { return CharacterSet({{0, kLastCharacter}}); }

  // `name` is what a regular expression's \p{} holds. Fails if it is unknown.
  static CharacterSet with_property(std::string_view name);

  const std::vector<Range>& ranges() const { return ranges_; }
  bool contains(char32_t first, char32_t last) const;
  bool overlaps(char32_t first, char32_t last) const;
  CharacterSet inverted() const;
  CharacterSet without(const CharacterSet& other) const;

 private:
  const Range* first_reaching(char32_t code) const;

  std::vector<Range> ranges_;  // Sorted, and with gaps between them.
};

// In each, a text's bytes tell its characters. So intersecting the bytes intersects the texts.
enum class Spelling {
  kUtf8,
  kJson,  // Inside a string. Any character may be escaped, but for ASCII's letters, digits and " -._".
  kShortestJson,  // One way for each character, so that equal texts have equal bytes.
};

// One character of the set. A surrogate is none.
Expression spell(Expressions& store, const CharacterSet& set, Spelling spelling);
Expression spell(Expressions& store, std::string_view characters, Spelling spelling);

// The UTF-8 texts that contain one of `strings`.
Expression containing(Expressions& store, std::span<const std::string> strings);

}  // namespace doppio::grammar
