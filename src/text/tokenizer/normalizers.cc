#include "text/tokenizer/normalizers.h"

#include <utf8proc.h>

#include <algorithm>
#include <span>
#include <vector>

#include "core/error.h"
#include "core/function_ref.h"
#include "formats/utf8.h"

namespace doppio::tokenizers {
namespace {

struct Range {
  char32_t first;
  char32_t last;
};

bool is_among(std::span<const Range> ranges, char32_t code) {
  return std::ranges::any_of(ranges, [&](Range range) { return code >= range.first && code <= range.last; });
}

// The blocks that Hugging Face's library takes for Chinese.
constexpr Range kIdeographs[] = {{0x4E00, 0x9FFF},   {0x3400, 0x4DBF},   {0xF900, 0xFAFF},
                                 {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                 {0x2F800, 0x2FA1F}};

utf8proc_category_t category_of(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

// `write` appends whatever a character becomes.
std::string rewrite(std::string_view subject, FunctionRef<void(char32_t code, std::string& result)> write) {
  std::string result;
  result.reserve(subject.size());
  while (!subject.empty()) {
    const Character character = first_character(subject);
    write(character.code, result);
    subject.remove_prefix(character.size);
  }
  return result;
}

bool is_dropped_by_bert(char32_t code) {
  if (code == '\t' || code == '\n' || code == '\r') return false;
  const utf8proc_category_t category = category_of(code);
  return code == U'\uFFFD' || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_CO;
}

}  // namespace

// utf8proc_map() would do this, but it orders a run of marks in quadratic time.
std::string normal_form(std::string_view subject, bool is_compatible, bool is_composed) {
  constexpr int kLongestDecomposition = 18;
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (is_compatible ? UTF8PROC_COMPAT : 0) |
                                     (is_composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
  std::vector<utf8proc_int32_t> codes;
  while (!subject.empty()) {
    const Character character = first_character(subject);
    utf8proc_int32_t parts[kLongestDecomposition];
    const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(character.code),
                                                           parts, kLongestDecomposition, options, nullptr);
    if (count < 0 || count > kLongestDecomposition) fail(Fault::kInternal, "cannot decompose a character");
    codes.insert(codes.end(), parts, parts + count);
    subject.remove_prefix(character.size);
  }

  for (auto begin = codes.begin(); begin != codes.end();) {
    const auto end =
        std::find_if(begin + 1, codes.end(), [](int code) { return combining_class(code) == 0; });
    if (end - begin > 1) {
      std::stable_sort(begin, end,
                       [](int left, int right) { return combining_class(left) < combining_class(right); });
    }
    begin = end;
  }

  const utf8proc_ssize_t count = utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options);
  std::string result;
  for (utf8proc_ssize_t index = 0; index < count; ++index) append_character(result, codes[index]);
  return result;
}

std::string to_lower_case(std::string_view subject) {
  return rewrite(subject, [](char32_t code, std::string& result) {
    append_character(result, utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
    if (code == U'\u0130')
      append_character(result, U'\u0307');  // The one capital that becomes two: i and a dot.
  });
}

std::string without_marks(std::string_view subject) {
  return rewrite(subject, [](char32_t code, std::string& result) {
    const utf8proc_category_t category = category_of(code);
    if (category < UTF8PROC_CATEGORY_MN || category > UTF8PROC_CATEGORY_ME) append_character(result, code);
  });
}

std::string strip_spaces(std::string_view subject, bool left, bool right) {
  while (left && !subject.empty() && is_space(first_character(subject).code)) {
    subject.remove_prefix(first_character(subject).size);
  }
  while (right && !subject.empty() && is_space(last_character(subject).code)) {
    subject.remove_suffix(last_character(subject).size);
  }
  return std::string(subject);
}

std::string clean_for_translation(std::string_view subject) {
  static constexpr Range kDropped[] = {{0x01, 0x08}, {0x0B, 0x0B}, {0x0E, 0x1F},
                                       {0x7F, 0x7F}, {0x8F, 0x8F}, {0x9F, 0x9F}};
  static constexpr Range kSpaces[] = {{0x09, 0x0D},     {0x1680, 0x1680}, {0x200B, 0x200F}, {0x2028, 0x2029},
                                      {0x2581, 0x2581}, {0xFEFF, 0xFEFF}, {0xFFFD, 0xFFFD}};
  return rewrite(subject, [](char32_t code, std::string& result) {
    if (!is_among(kDropped, code)) append_character(result, is_among(kSpaces, code) ? U' ' : code);
  });
}

std::string BertNormalizer::operator()(std::string_view subject) const {
  std::string normalized = rewrite(subject, [&](char32_t code, std::string& result) {
    if (cleans && is_dropped_by_bert(code)) return;
    const char* margin = isolates_ideographs && is_among(kIdeographs, code) ? " " : "";
    result += margin;
    append_character(result, cleans && is_space(code) ? U' ' : code);
    result += margin;
  });
  if (strips_accents) {
    normalized = rewrite(normal_form(normalized, false, false), [](char32_t code, std::string& result) {
      if (category_of(code) != UTF8PROC_CATEGORY_MN) append_character(result, code);
    });
  }
  return lowers ? to_lower_case(normalized) : normalized;
}

}  // namespace doppio::tokenizers
