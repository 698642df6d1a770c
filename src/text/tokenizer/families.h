// A GGUF file does not describe its tokeniser's steps: it names a family of models that share them.
#pragma once

#include <functional>
#include <string>

#include "formats/gguf/metadata.h"
#include "formats/json.h"

namespace doppio::tokenizers {

struct Implied {
  std::string pipeline;    // As tokenizer.json would give it, without "added_tokens".
  bool adds_bos;           // Unless the file says.
  bool needs_bos = false;  // Whatever it says.
};

Implied imply_pipeline(const gguf::Metadata& metadata, const std::function<void(const std::string&)>& notice);

// The family whose steps a byte-level tokenizer.json has, or keys::kNoFamily.
std::string family_of(const Json& pipeline);

}  // namespace doppio::tokenizers
