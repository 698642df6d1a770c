// What the parsers of regular expressions and of GBNF share: a place in a source, and the counts of a
// repetition.
#pragma once

#include <optional>
#include <string_view>

#include "core/error.h"

namespace doppio::grammar {

struct Counts {
  uint32_t min;
  uint32_t max;
};

class Scanner {
 public:
  // `what` names the source in errors. Fails unless it is UTF-8.
  Scanner(std::string_view source, std::string_view what);

  std::string_view rest() const { return source_.substr(offset_); }
  bool at_end() const { return offset_ == source_.size(); }
  bool at_one_of(std::string_view bytes) const;

  bool skip(std::string_view expected);
  void expect(std::string_view expected);
  std::string_view take_while(std::string_view bytes);
  std::string_view take_until(std::string_view bytes);
  char32_t take_character();

  // Exactly `count` digits, or with 0 as many as there are.
  char32_t take_hex(size_t count);
  std::optional<uint32_t> take_number();

  // One of "*", "+" and "?".
  std::optional<Counts> take_repeat_sign();

  // "{2}", "{2,}" or "{2,5}", in which `spaces` are ignored. It stays where it is if
  // that is something else.
  std::optional<Counts> take_counts(std::string_view spaces);

  // Fails if groups are nested too deep.
  void enter_group();
  void leave_group() { --depth_; }
  bool is_in_group() const { return depth_ > 0; }

  [[noreturn]] void refuse(std::string_view problem, Fault fault = Fault::kInvalidArgument) const;

 private:
  std::string_view source_;
  std::string_view what_;
  size_t offset_ = 0;
  int depth_ = 0;
};

}  // namespace doppio::grammar
