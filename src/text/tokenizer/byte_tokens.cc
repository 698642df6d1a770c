#include "text/tokenizer/byte_tokens.h"

#include "core/error.h"
#include "formats/utf8.h"
#include "text/tokenizer/keys.h"
#include "text/tokenizer/steps.h"

namespace doppio::tokenizers {

// It is GPT-2's tokeniser with no merges.
void describe_byte_tokens(int64_t rows, gguf::Metadata& metadata) {
  std::vector<std::string> spellings;
  Integers types;
  const auto add = [&](std::string spelling, TokenType type) {
    spellings.push_back(std::move(spelling));
    types.push_back(static_cast<int64_t>(type));
  };
  for (int byte = 0; byte <= UINT8_MAX; ++byte) {
    std::string spelling;
    append_character(spelling, character_of_byte(byte));
    add(std::move(spelling), TokenType::kNormal);
  }
  add("<|im_start|>", TokenType::kControl);
  add("<|im_end|>", TokenType::kControl);
  while (std::ssize(spellings) < rows) add(text("[PAD{}]", spellings.size()), TokenType::kUnused);

  metadata.set_string(keys::kModel, keys::kByteLevel);
  metadata.set_string(keys::kFamily, "gpt-2");
  metadata.set_strings(keys::kTokens, std::move(spellings));
  metadata.set_integers(keys::kTypes, types);
  metadata.set_strings(keys::kMerges, {});
  metadata.set_integer(keys::kEos, kByteTokenCount - 1);
  metadata.set_flag(keys::kAddsBos, false);
}

}  // namespace doppio::tokenizers
