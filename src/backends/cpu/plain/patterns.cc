// Operators that match strings with regular expressions.
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <optional>

#include "backends/cpu/plain/families.h"

namespace doppio::cpu::plain {
namespace {

// The patterns are RE2's. PCRE2's automaton, like RE2, never backtracks, and refuses back-references.
class Pattern {
 public:
  explicit Pattern(std::string pattern, uint32_t options = 0) : pattern_(std::move(pattern)) {
    int status = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern_.data()), pattern_.size(),
                              options | PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_NEVER_BACKSLASH_C, &status,
                              &offset, nullptr));
    if (code_ == nullptr) reject("the pattern \"{}\" is wrong: {}", pattern_, explain(status));
    if (match_ == nullptr) throw std::bad_alloc();
  }

  // The longest match that starts first. Only a search from 0 checks that the subject is UTF-8.
  std::optional<std::string_view> find(std::string_view subject, size_t from) {
    const int status = pcre2_dfa_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(subject.data()),
                                       subject.size(), from, from > 0 ? PCRE2_NO_UTF_CHECK : 0, match_.get(),
                                       nullptr, workspace_.get(), kWorkspace);
    if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (status < 0) reject("the pattern \"{}\" cannot be matched: {}", pattern_, explain(status));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match_.get());
    return subject.substr(bounds[0], bounds[1] - bounds[0]);
  }

 private:
  static constexpr size_t kWorkspace = 1 << 16;

  static std::string explain(int code) {
    PCRE2_UCHAR message[128] = {};
    pcre2_get_error_message(code, message, sizeof message);
    return reinterpret_cast<const char*>(message);
  }

  std::string pattern_;
  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code_ = {nullptr, pcre2_code_free};
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match_ = {
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::unique_ptr<int[]> workspace_{new int[kWorkspace]};
};

Tensors match_fully(const DynamicCall& call) {
  Pattern pattern(call.attributes().string("pattern", ""), PCRE2_ANCHORED | PCRE2_ENDANCHORED);
  const Tensor result = call.allocate(DType::kBool, call.input(0).shape());
  for (int64_t index = 0; index < result.size(); ++index)
    result.data<bool>()[index] = pattern.find(call.input(0).string(index), 0).has_value();
  return {result};
}

using Words = std::vector<std::string_view>;

bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

size_t next_character(std::string_view subject, size_t position) {
  for (++position; position < subject.size() && !starts_character(subject[position]);) ++position;
  return position;
}

// com.microsoft.Tokenizer: the matches of one pattern, or what is left between those of each separator in
// turn.
class WordSplitter {
 public:
  explicit WordSplitter(const Attributes& attributes) : shortest_(attributes.integer("mincharnum")) {
    const Attribute::Strings separators = attributes.strings("separators");
    const std::string token = attributes.string("tokenexp", "");
    if (separators.empty() == token.empty()) reject("it needs either separators or tokenexp");
    if (shortest_ < 1) reject("mincharnum must be positive");
    const bool takes_characters = token == "." || separators == Attribute::Strings{""};
    finds_tokens_ = takes_characters || !token.empty();
    if (finds_tokens_) {
      patterns_.emplace_back(takes_characters ? "(?s)." : token);
    } else {
      for (const std::string& separator : separators) patterns_.emplace_back(separator);
    }
  }

  Words split(std::string_view subject) {
    Words pieces = {subject};
    for (Pattern& pattern : patterns_) {
      Words parts;
      for (const std::string_view piece : pieces)
        finds_tokens_ ? add_matches(pattern, piece, parts) : add_gaps(pattern, piece, parts);
      pieces = std::move(parts);
    }
    return pieces;
  }

 private:
  bool add_if_long(std::string_view piece, Words& pieces) const {
    const bool is_long = std::ranges::count_if(piece, starts_character) >= shortest_;
    if (is_long) pieces.push_back(piece);
    return is_long;
  }

  void add_matches(Pattern& pattern, std::string_view subject, Words& pieces) const {
    for (size_t from = 0; from < subject.size();) {
      const std::optional<std::string_view> match = pattern.find(subject, from);
      if (!match) return;
      const auto start = static_cast<size_t>(match->data() - subject.data());
      from = add_if_long(*match, pieces) ? start + match->size() : next_character(subject, start);
    }
  }

  void add_gaps(Pattern& pattern, std::string_view subject, Words& pieces) const {
    for (size_t from = 0; from < subject.size();) {
      const std::string_view match = pattern.find(subject, from).value_or(subject.substr(subject.size()));
      const auto start = static_cast<size_t>(match.data() - subject.data());
      add_if_long(subject.substr(from, start - from), pieces);
      from = match.empty() ? next_character(subject, start) : start + match.size();
    }
  }

  int64_t shortest_;
  bool finds_tokens_;
  std::vector<Pattern> patterns_;
};

Tensors tokenize_strings(const DynamicCall& call) {
  const Tensor& input = call.input(0);
  if (input.rank() != 1 && input.rank() != 2) reject("the input must have 1 or 2 dimensions");
  if (input.size() == 0) return {input};
  WordSplitter splitter(call.attributes());
  std::vector<Words> rows;
  size_t width = 0;
  for (int64_t index = 0; index < input.size(); ++index) {
    Words& row = rows.emplace_back(splitter.split(input.string(index)));
    if (call.attributes().flag("mark")) {
      row.insert(row.begin(), "\x02");
      row.emplace_back("\x03");
    }
    width = std::max(width, row.size());
  }

  Shape shape = input.shape();
  shape.push_back(static_cast<int64_t>(width));
  const std::string& padding = call.attributes().string("pad_value");
  check_memory(checked_multiply(element_count(shape), static_cast<int64_t>(kBytesPerString + padding.size())),
               call.memory_limit, "the strings");
  std::vector<std::string> tokens;
  for (const Words& row : rows) {
    tokens.insert(tokens.end(), row.begin(), row.end());
    tokens.insert(tokens.end(), width - row.size(), padding);
  }
  return {Tensor::from_strings(std::move(tokens), shape)};
}

constexpr Entry kPatternEntries[] = {{"RegexFullMatch", nullptr, match_fully},
                                     {"com.microsoft.Tokenizer", nullptr, tokenize_strings}};

}  // namespace

Family patterns() { return kPatternEntries; }

}  // namespace doppio::cpu::plain
