// The names of Whisper's languages.
#pragma once

#include <string>
#include <string_view>

namespace doppio::tasks::speech {

// "fr" for "French", "FR" or "<|fr|>". Any other name is only put in lower case.
std::string language_code(std::string_view name);

// "french" for "fr"; the code itself if it is unknown.
std::string language_name(std::string_view code);

}  // namespace doppio::tasks::speech
