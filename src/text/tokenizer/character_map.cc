#include "text/tokenizer/character_map.h"

#include <utf8proc.h>

#include <cstring>

#include "core/error.h"
#include "formats/base64.h"
#include "formats/utf8.h"

namespace doppio::tokenizers {
namespace {

constexpr size_t kLongestReplacement = 64;

[[noreturn]] void fail_as_damaged() { fail(Fault::kInvalidFile, "the precompiled character map is damaged"); }

// A unit of the trie. Bits 0 to 7 are the byte that leads to it, bit 8 says that a key ends here, and bits 10
// on are the distance to its children, in steps of 256 if bit 9 is set. A leaf has bit 31, and an offset.
constexpr uint32_t kLeafBit = 1U << 31;

uint32_t label_of(uint32_t unit) { return unit & (kLeafBit | 0xFF); }
bool ends_key(uint32_t unit) { return (unit & 0x100) != 0; }
uint32_t distance_of(uint32_t unit) { return unit >> 10 << ((unit & 0x200) != 0 ? 8 : 0); }

}  // namespace

// The map is the trie's size in bytes, the trie, and the replacements.
CharacterMap::CharacterMap(std::string_view base64) {
  const std::string bytes = from_base64(base64).value_or("");
  uint32_t size = 0;
  if (bytes.size() < sizeof size) fail_as_damaged();
  std::memcpy(&size, bytes.data(), sizeof size);
  if (size == 0 || size % sizeof(uint32_t) != 0 || size > bytes.size() - sizeof size) fail_as_damaged();

  trie_.resize(size / sizeof(uint32_t));
  std::memcpy(trie_.data(), bytes.data() + sizeof size, size);
  replacements_ = bytes.substr(sizeof size + size);
}

uint32_t CharacterMap::unit_at(size_t index) const {
  if (index >= trie_.size()) fail_as_damaged();
  return trie_[index];
}

// The replacement of the shortest key that `characters` starts with.
std::optional<std::string_view> CharacterMap::find(std::string_view characters) const {
  size_t node = distance_of(unit_at(0));
  for (const unsigned char byte : characters) {
    if (byte == 0) break;
    const uint32_t unit = unit_at(node ^ byte);
    if (label_of(unit) != byte) break;
    node ^= byte ^ distance_of(unit);
    if (!ends_key(unit)) continue;

    const size_t offset = unit_at(node) & ~kLeafBit;
    if (offset > replacements_.size()) fail_as_damaged();
    const std::string_view replacement = replacements_.c_str() + offset;
    if (replacement.size() > kLongestReplacement || replace_invalid(replacement) != replacement) {
      fail_as_damaged();
    }
    return replacement;
  }
  return std::nullopt;
}

// Hugging Face's library looks a short grapheme up whole, and any other a character at a time. That differs
// from SentencePiece, but it is what a tokenizer.json means.
void CharacterMap::append_mapped(std::string_view grapheme, std::string& result) const {
  constexpr size_t kLongestWhole = 5;
  if (const auto whole = grapheme.size() <= kLongestWhole ? find(grapheme) : std::nullopt) {
    result += *whole;
    return;
  }
  while (!grapheme.empty()) {
    const std::string_view character = grapheme.substr(0, first_character(grapheme).size);
    result += find(character).value_or(character);
    grapheme.remove_prefix(character.size());
  }
}

std::string CharacterMap::operator()(std::string_view subject) const {
  std::string result;
  size_t start = 0;
  utf8proc_int32_t previous = 0;
  utf8proc_int32_t state = 0;
  for (size_t offset = 0; offset < subject.size();) {
    const Character character = first_character(subject.substr(offset));
    const auto code = static_cast<utf8proc_int32_t>(character.code);
    if (offset > 0 && utf8proc_grapheme_break_stateful(previous, code, &state)) {
      append_mapped(subject.substr(start, offset - start), result);
      start = offset;
    }
    previous = code;
    offset += character.size;
  }
  append_mapped(subject.substr(start), result);
  return result;
}

}  // namespace doppio::tokenizers
