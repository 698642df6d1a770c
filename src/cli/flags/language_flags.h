// What the flags say about a language model and its texts.
#pragma once

#include <doppio/doppio.hpp>

namespace doppio::cli {

LanguageOptions language_options_from_flags();
GenerationOptions generation_options_from_flags();

// For a model that is only described or tokenises, whether or not it could run here.
LanguageOptions outline_options_from_flags();

}  // namespace doppio::cli
