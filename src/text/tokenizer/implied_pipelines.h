// The tokenizer.json that an encoder's other files stand for.
#pragma once

#include <optional>

#include "formats/gguf/metadata.h"
#include "formats/json.h"

namespace doppio::tokenizers {

// BERT's, from the contents of a vocab.txt. tokenizer_config.json's options are not applied yet.
Json pipeline_of_word_list(std::string_view lines);

// For GGUF's WordPiece and Unigram vocabularies, without a post-processor. Nothing for the other kinds.
std::optional<Json> pipeline_of_encoder(const gguf::Metadata& metadata);

}  // namespace doppio::tokenizers
