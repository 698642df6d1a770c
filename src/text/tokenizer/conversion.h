// tokenizer.json and its companions as GGUF's keys.
#pragma once

#include "formats/gguf/metadata.h"
#include "hub/folder.h"
#include "text/tokenizer/tokenizer_config.h"

namespace doppio::tokenizers {

// What a model's other files say about its tokens.
struct ModelTokens {
  TokenizerClass tokenizer_class;
  int64_t rows = 0;  // Of the embedding matrix, which is often longer than the vocabulary.
  Integers bos = {};
  Integers ends = {};
};

// Only the tokens and merges of a tokenizer.json, whatever its kind.
gguf::Metadata convert_vocabulary(const Json& root);

// Does nothing if the folder has no tokenizer.json.
void convert_tokenizer(hub::Folder& folder, const ModelTokens& model, gguf::Metadata& metadata);

}  // namespace doppio::tokenizers
