#include "formats/printable.h"

#include "core/error.h"
#include "core/function_ref.h"
#include "formats/utf8.h"

namespace doppio {
namespace {

bool is_control(char32_t code) {
  const bool reorders = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return code < ' ' || (code >= 0x7F && code <= 0x9F) || reorders;
}

std::string spell_controls(std::string_view rest, std::string_view kept,
                           FunctionRef<std::string(char32_t)> spell) {
  std::string result;
  while (!rest.empty()) {
    const Character next = first_character(rest);
    const std::string_view bytes = rest.substr(0, next.size);
    rest.remove_prefix(next.size);
    if (!next.is_valid) {
      for (const unsigned char byte : bytes) result += text("\\x{:02x}", byte);
    } else if (is_control(next.code) && kept.find(bytes) == std::string_view::npos) {
      result += spell(next.code);
    } else {
      result += bytes;
    }
  }
  return result;
}

std::string spell_code(char32_t code) { return text("\\u{:04x}", static_cast<uint32_t>(code)); }

}  // namespace

std::string printable(std::string_view characters, std::string_view kept) {
  return spell_controls(characters, kept, [](char32_t code) -> std::string {
    if (code == '\n') return "\\n";
    if (code == '\r') return "\\r";
    if (code == '\t') return "\\t";
    return code < 0x80 ? text("\\x{:02x}", static_cast<uint32_t>(code)) : spell_code(code);
  });
}

std::string printable_json(std::string_view json) {
  return spell_controls(json, "", [](char32_t code) { return spell_code(code); });
}

std::string as_line(std::string_view characters) {
  std::string line;
  bool has_gap = false;
  for (const char character : characters) {
    const bool is_blank = static_cast<unsigned char>(character) <= ' ' || character == '\x7f';
    if (!is_blank && has_gap && !line.empty()) line += ' ';
    if (!is_blank) line += character;
    has_gap = is_blank;
  }
  return line;
}

}  // namespace doppio
