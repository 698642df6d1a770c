// What the flags say about a language model and its texts.
#pragma once

#include <doppio/doppio.hpp>

namespace doppio::cli {

LanguageOptions language_options_from_flags();
GenerationOptions generation_options_from_flags();

// A model that can be described and can tokenise, whether or not it could run here.
LanguageModel load_for_text(const std::string& path);

// Its errors name the file that the text is from.
Tokens encode_document(const LanguageModel& model, const std::string& text, const std::string& path);

}  // namespace doppio::cli
