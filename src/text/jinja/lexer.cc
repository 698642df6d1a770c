#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "core/error.h"
#include "formats/utf8.h"
#include "text/jinja/strings.h"

namespace doppio::jinja {
namespace {

using TokenKind = Token::Kind;

constexpr size_t kNoMatch = std::string_view::npos;

bool is_digit(char character) { return character >= '0' && character <= '9'; }

bool is_letter(char character) {
  return character == '_' || (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z');
}

// Jinja reads any line ending as "\n", and drops the last.
std::string normalize_lines(std::string_view source) {
  std::string result;
  for (size_t index = 0; index < source.size(); ++index) {
    if (source.substr(index, 2) != "\r\n") result += source[index] == '\r' ? '\n' : source[index];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      read_text(next_tag());
      if (accept("{#")) {
        skip_comment();
      } else if (const size_t word = end_of_tag_word(0, "raw"); word != kNoMatch) {
        read_raw(word);
      } else if (!rest_.empty()) {
        read_tag();
      }
    }
    add(TokenKind::kEnd, "the end");
    return std::move(tokens_);
  }

 private:
  char peek(size_t offset = 0) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) is_at_line_start_ = taken.back() == '\n';
    return taken;
  }

  bool accept(std::string_view spelling) {
    return rest_.starts_with(spelling) && !take(spelling.size()).empty();
  }
  void skip_spaces() { take(rest_.size() - strip(rest_, Side::kLeft).size()); }
  void add(TokenKind kind, std::string_view spelling) {
    tokens_.push_back({kind, std::string(spelling), line_});
  }

  [[noreturn]] void fail_with(std::string_view problem) const {
    fail(Fault::kInvalidFile, "line {}: {}", line_, problem);
  }

  size_t next_tag() const {
    size_t size = rest_.find('{');
    while (size != kNoMatch && peek(size + 1) != '{' && peek(size + 1) != '%' && peek(size + 1) != '#') {
      size = rest_.find('{', size + 1);
    }
    return size;
  }

  // If a statement's tag starts at `offset` and holds only `word`, where its end starts.
  size_t end_of_tag_word(size_t offset, std::string_view word) const {
    if (!rest_.substr(offset).starts_with("{%")) return kNoMatch;
    const bool has_sign = peek(offset + 2) == '-' || peek(offset + 2) == '+';
    std::string_view inside = strip(rest_.substr(offset + (has_sign ? 3 : 2)), Side::kLeft);
    if (!inside.starts_with(word)) return kNoMatch;
    inside = strip(inside.substr(word.size()), Side::kLeft);
    const bool ends = inside.starts_with("%}") || inside.starts_with("-%}") || inside.starts_with("+%}");
    return ends ? rest_.size() - inside.size() : kNoMatch;
  }

  void read_raw(size_t end_of_word) {
    take(end_of_word);
    // Unlike other tags, this one keeps the line break after it.
    if (!accept("%}")) accept_end("%}");
    size_t size = rest_.find("{%");
    while (size != kNoMatch && end_of_tag_word(size, "endraw") == kNoMatch) size = rest_.find("{%", size + 2);
    if (size == kNoMatch) fail_with("a raw block is not closed");
    read_text(size);
    take(end_of_tag_word(0, "endraw"));
    accept_end("%}");
  }

  void read_text(size_t size) {
    const bool started_line = is_at_line_start_;
    std::string_view content = take(size);

    if (peek(2) == '-') {
      content = strip(content, Side::kRight);
    } else if (!rest_.empty() && peek(1) != '{' && peek(2) != '+') {
      const size_t last_line = content.rfind('\n') + 1;
      if ((last_line > 0 || started_line) && strip(content.substr(last_line), Side::kLeft).empty()) {
        content = content.substr(0, last_line);
      }
    }
    if (!content.empty()) add(TokenKind::kText, content);
  }

  void skip_sign() {
    if (peek() == '-' || peek() == '+') take(1);
  }

  // Reads the end of a tag, and the white space that goes with it.
  bool accept_end(std::string_view end) {
    const char sign = peek() == '-' || (peek() == '+' && end != "}}") ? peek() : '\0';
    if (!rest_.substr(sign != '\0' ? 1 : 0).starts_with(end)) return false;
    take(end.size() + (sign != '\0' ? 1 : 0));
    if (sign == '-') skip_spaces();
    if (sign == '\0' && end != "}}") accept("\n");
    return true;
  }

  void skip_comment() {
    skip_sign();
    while (!accept_end("#}")) {
      if (take(1).empty()) fail_with("a comment is not closed");
    }
  }

  void read_tag() {
    const std::string_view end = peek(1) == '{' ? "}}" : "%}";
    add(TokenKind::kSymbol, take(2));
    skip_sign();
    int open_braces = 0;
    for (skip_spaces(); open_braces > 0 || !accept_end(end); skip_spaces()) {
      if (rest_.empty()) fail_with(text("expected \"{}\", found the end", end));
      open_braces += peek() == '{' ? 1 : peek() == '}' ? -1 : 0;
      read_token();
    }
    add(TokenKind::kSymbol, end);
  }

  void read_token() {
    if (peek() == '"' || peek() == '\'') return read_string();
    if (is_digit(peek())) return read_number();
    if (is_letter(peek())) {
      size_t size = 1;
      while (is_letter(peek(size)) || is_digit(peek(size))) ++size;
      return add(TokenKind::kName, take(size));
    }
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (accept(pair)) return add(TokenKind::kSymbol, pair);
    }
    if (std::string_view("+-*/%~<>=()[]{}.,:|").find(peek()) == kNoMatch) {
      fail_with(text("\"{}\" is not expected", rest_.substr(0, first_character(rest_).size)));
    }
    add(TokenKind::kSymbol, take(1));
  }

  // As in 0x1F, 0o17 and 0b11. The token is in decimal.
  void read_prefixed_number(int base) {
    take(2);
    int64_t number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number, base);
    if (error != std::errc() || peek() == '-') fail_with("expected a number that fits in 64 bits");
    take(end - rest_.data());
    add(TokenKind::kNumber, text("{}", number));
  }

  void read_number() {
    for (const auto& [prefix, base] : {std::pair("0x", 16), std::pair("0o", 8), std::pair("0b", 2)}) {
      if (rest_.starts_with(prefix)) return read_prefixed_number(base);
    }
    const auto end_of_digits = [&](size_t offset) {
      while (is_digit(peek(offset)) || (peek(offset) == '_' && is_digit(peek(offset + 1)))) ++offset;
      return offset;
    };
    size_t size = end_of_digits(0);
    // In "rows.0.1" the numbers are indices.
    if (tokens_.back().kind != TokenKind::kSymbol || tokens_.back().spelling != ".") {
      if (peek(size) == '.' && is_digit(peek(size + 1))) size = end_of_digits(size + 1);
      const size_t exponent = size + (peek(size + 1) == '-' || peek(size + 1) == '+' ? 2 : 1);
      if ((peek(size) == 'e' || peek(size) == 'E') && is_digit(peek(exponent)))
        size = end_of_digits(exponent);
    }
    add(TokenKind::kNumber, take(size));
    std::erase(tokens_.back().spelling, '_');
  }

  void read_string() {
    const std::string_view mark = take(1);
    std::string value;
    while (!accept(mark)) {
      if (rest_.empty()) fail_with("a string is not closed");
      if (accept("\\")) {
        read_escape(value);
      } else {
        value += take(1);
      }
    }
    add(TokenKind::kString, value);
  }

  void read_escape(std::string& value) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (const size_t index = kLetters.find(peek()); index != kNoMatch) {
      value += kMeanings[index];
      take(1);
    } else if (peek() == 'x' || peek() == 'u' || peek() == 'U') {
      const char letter = take(1)[0];
      read_code(letter == 'x' ? 2 : letter == 'u' ? 4 : 8, 16, value);
    } else if (peek() >= '0' && peek() <= '7') {
      read_code(std::min<size_t>(rest_.substr(0, 3).find_first_not_of("01234567"), 3), 8, value);
    } else if (peek() == 'N') {
      fail_with("characters by name are not supported");
    } else if (!accept("\n")) {
      value += '\\';
    }
  }

  void read_code(size_t size, int base, std::string& value) {
    const std::string_view digits = take(size);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    if (static_cast<size_t>(end - digits.data()) != size || code > 0x10FFFF ||
        (code >= 0xD800 && code < 0xE000)) {
      fail_with("an escape is not a character");
    }
    append_character(value, code);
  }

  std::string_view rest_;
  std::vector<Token> tokens_;
  int line_ = 1;
  bool is_at_line_start_ = true;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  const std::string normalized = normalize_lines(source);
  return Lexer(normalized).run();
}

}  // namespace doppio::jinja
