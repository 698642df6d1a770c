// Regular expressions, in the syntax of ECMA-262 with its Unicode flag.
#pragma once

#include <string_view>

#include "text/grammar/characters.h"

namespace doppio::grammar {

enum class Match {
  kWhole,
  kAnywhere,  // As a schema's "pattern" does.
};

// The texts that `pattern` matches. Fails by name on what is not regular, or not supported.
Expression compile_regex(Expressions& store, std::string_view pattern, Match match, Spelling spelling);

}  // namespace doppio::grammar
