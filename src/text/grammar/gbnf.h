// GBNF, llama.cpp's notation for grammars.
#pragma once

#include <string_view>
#include <vector>

#include "text/grammar/expressions.h"
#include "text/tokenizer/tokenizer.h"

namespace doppio::grammar {

// Returns the rule "root", and adds the tokens that the grammar names to `named`.
Expression compile_gbnf(Expressions& store, std::string_view source, const tokenizers::Tokenizer& tokenizer,
                        std::vector<int32_t>& named);

}  // namespace doppio::grammar
