// The regular expressions of tokenizer.json, run by PCRE2.
#pragma once

#include <memory>
#include <string_view>

#include "core/function_ref.h"

struct pcre2_real_code_8;

namespace doppio::tokenizers {

class Pattern {
 public:
  static Pattern expression(std::string_view source);
  static Pattern literal(std::string_view characters);

  // Visits the matches from left to right. `subject` must be valid UTF-8.
  void for_each_match(std::string_view subject, FunctionRef<void(size_t begin, size_t end)> visit) const;

 private:
  Pattern(std::string_view source, unsigned options);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace doppio::tokenizers
