#include "formats/utf8.h"

#include <algorithm>

#include "core/error.h"

namespace doppio {
namespace {

constexpr char32_t kReplacement = 0xFFFD;
constexpr size_t kLongestCharacter = 4;

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

// The size of the character that starts with `lead`, or 0 if none can.
size_t announced_size(unsigned char lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  return lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
}

// The second byte is what rules out overlong forms, surrogates and numbers past U+10FFFF.
bool may_follow(unsigned char lead, unsigned char second) {
  if (lead == 0xE0) return second >= 0xA0;
  if (lead == 0xED) return second < 0xA0;
  if (lead == 0xF0) return second >= 0x90;
  return lead != 0xF4 || second < 0x90;
}

size_t start_of_last(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && text.size() - start < kLongestCharacter && is_continuation(text[start])) --start;
  return start;
}

size_t valid_length(std::string_view text) {
  size_t offset = 0;
  while (offset < text.size()) {
    if (static_cast<unsigned char>(text[offset]) < 0x80) {
      ++offset;  // Nearly all of a tokeniser's megabytes are ASCII.
      continue;
    }
    const Character character = first_character(text.substr(offset));
    if (!character.is_valid) break;
    offset += character.size;
  }
  return offset;
}

}  // namespace

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t size = announced_size(lead);
  if (size == 1) return {lead, 1, true};
  if (size == 0) return {kReplacement, 1, false};

  char32_t code = lead & (0x7FU >> size);
  for (size_t index = 1; index < size; ++index) {
    if (index == text.size() || !is_continuation(text[index]) || (index == 1 && !may_follow(lead, text[1]))) {
      return {kReplacement, index, false};
    }
    code = code << 6 | (text[index] & 0x3FU);
  }
  return {code, size, true};
}

Character last_character(std::string_view text) { return first_character(text.substr(start_of_last(text))); }

size_t complete_prefix(std::string_view text) {
  if (text.empty()) return 0;
  const size_t start = start_of_last(text);
  const Character last = first_character(text.substr(start));
  const bool is_cut = start + last.size == text.size() && last.size < announced_size(text[start]);
  return is_cut ? start : text.size();
}

std::string replace_invalid(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const Character character = first_character(text);
    append_character(result, character.code);
    text.remove_prefix(character.size);
  }
  return result;
}

void expect_utf8(std::string_view text, std::string_view what) {
  const size_t offset = valid_length(text);
  if (offset < text.size()) {
    reject("{} is not valid UTF-8: byte 0x{:02X} at offset {}", what, text[offset] & 0xFF, offset);
  }
}

std::string_view text_of_file(std::string_view contents) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const size_t offset = std::min(valid_length(contents), contents.substr(0, 2).find('\0'));
  if (offset < contents.size()) {
    fail(Fault::kInvalidFile, "it is not UTF-8 text: byte 0x{:02X} at offset {}; save it as UTF-8",
         contents[offset] & 0xFF, offset);
  }
  return contents.substr(contents.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

void append_character(std::string& text, char32_t code) {
  constexpr unsigned char kLeads[] = {0x00, 0xC0, 0xE0, 0xF0};
  int following = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(kLeads[following] | code >> 6 * following);
  while (following-- > 0) text += static_cast<char>(0x80 | (code >> 6 * following & 0x3F));
}

bool is_space(char32_t code) {
  constexpr std::u32string_view kOthers = U" \x85\xA0\u1680\u2028\u2029\u202F\u205F\u3000";
  return (code >= '\t' && code <= '\r') || (code >= 0x2000 && code <= 0x200A) ||
         kOthers.find(code) != std::u32string_view::npos;
}

}  // namespace doppio
