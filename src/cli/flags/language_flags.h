// What the flags say about a language model.
#pragma once

#include <doppio/doppio.hpp>

namespace doppio::cli {

LanguageOptions language_options_from_flags();
std::vector<std::string_view> with_language_flags(std::vector<std::string_view> flags);

// For a model that is only described or tokenises, whether or not it could run here.
LanguageOptions outline_options_from_flags();

}  // namespace doppio::cli
