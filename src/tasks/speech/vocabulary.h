// Whisper's tokeniser.
#pragma once

#include "text/tokenizer/tokenizer.h"

namespace doppio::tasks::speech {

// From the folder's tokenizer.json or, as most fine-tuned models have it, its vocab.json and merges.txt.
tokenizers::Tokenizer load_tokenizer(const std::string& folder);

}  // namespace doppio::tasks::speech
