// The tokeniser of a new model that is given none.
#pragma once

#include "formats/gguf/metadata.h"

namespace doppio::tokenizers {

// One for each byte, whose id is its value, and then ChatML's <|im_start|> and <|im_end|>.
constexpr int64_t kByteTokenCount = 258;

// The tokens after those, up to `rows`, are unused.
void describe_byte_tokens(int64_t rows, gguf::Metadata& metadata);

}  // namespace doppio::tokenizers
