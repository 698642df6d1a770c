#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <new>
#include <string>

#include "core/error.h"
#include "formats/utf8.h"

namespace doppio::tokenizers {
namespace {

std::string explain(int code) {
  PCRE2_UCHAR message[128] = {};
  pcre2_get_error_message(code, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

// The files are written for Oniguruma, whose \s leaves out U+180E and whose \w takes in marks.
std::string translate(std::string_view source) {
  constexpr std::string_view kSpaces = R"(\t-\r\x{85}\p{Z})";
  constexpr std::string_view kWords = R"(\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc})";
  std::string result;
  bool is_in_class = false;
  for (size_t index = 0; index < source.size(); ++index) {
    if (source[index] != '\\' || index + 1 == source.size()) {
      if (source[index] == '[' || source[index] == ']') is_in_class = source[index] == '[';
      result += source[index];
      continue;
    }
    const char letter = source[++index];
    const std::string_view members = letter == 's' || letter == 'S' ? kSpaces : kWords;
    if (letter == 's' || letter == 'w') {
      result += is_in_class ? std::string(members) : text("[{}]", members);
    } else if ((letter == 'S' || letter == 'W') && !is_in_class) {
      result += text("[^{}]", members);
    } else {
      result += {'\\', letter};
    }
  }
  return result;
}

}  // namespace

Pattern::Pattern(std::string_view source, unsigned options) {
  int code = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), PCRE2_UTF | options,
                            &code, &offset, nullptr),
              pcre2_code_free);
  if (code_ == nullptr) fail(Fault::kInvalidFile, "the pattern \"{}\" is wrong: {}", source, explain(code));
  // Where the system forbids generated code, this fails and the pattern is interpreted.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

Pattern Pattern::expression(std::string_view source) {
  return {translate(source), PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C};
}

Pattern Pattern::literal(std::string_view characters) { return {characters, PCRE2_LITERAL}; }

void Pattern::for_each_match(std::string_view subject, FunctionRef<void(size_t, size_t)> visit) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (match == nullptr) throw std::bad_alloc();
  const PCRE2_SIZE* range = pcre2_get_ovector_pointer(match.get());

  for (size_t offset = 0; offset < subject.size();) {
    // Checking the rest of the subject for each match would take quadratic time.
    const int status = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(subject.data()), subject.size(),
                                   offset, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) return;
    if (status < 0) fail(Fault::kLimit, "the tokeniser's pattern gave up on this text: {}", explain(status));
    if (range[0] < offset || range[1] < range[0]) fail(Fault::kInvalidFile, "a pattern matches backwards");

    visit(range[0], range[1]);
    offset = range[1];
    if (range[0] == offset && offset < subject.size()) offset += first_character(subject.substr(offset)).size;
  }
}

}  // namespace doppio::tokenizers
