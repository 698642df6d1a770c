// tokenizer.json, completed by the files beside it as transformers completes it.
#pragma once

#include <map>

#include "core/function_ref.h"
#include "formats/json.h"

namespace doppio::tokenizers {

// Which of transformers' classes reads a model's tokeniser.
struct TokenizerClass {
  std::string_view usual = "TokenizersBackend";  // Where tokenizer_config.json names none.
  bool is_forced = false;                        // Even where it does.
};

struct TokenizerFiles {
  Json pipeline;  // tokenizer.json, with the added tokens and the options that the others give.
  Json settings;  // tokenizer_config.json
  std::map<std::string, std::string> special_tokens;  // By name, such as "bos_token".
};

// Hands `use` the file of that name, if there is one, and names the file in errors.
using JsonSource = FunctionRef<void(std::string_view name, FunctionRef<void(Json)> use)>;

// There must be a tokenizer.json.
TokenizerFiles read_tokenizer_files(JsonSource source, const TokenizerClass& tokenizer_class);

}  // namespace doppio::tokenizers
