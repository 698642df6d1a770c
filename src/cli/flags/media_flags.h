// What the flags say about images and sound.
#pragma once

#include <doppio/doppio.hpp>

namespace doppio::cli {

PreprocessorOptions preprocessor_options_from_flags();

// Both throw UsageError if a flag for images was given; `reason` is such as "a language model".
void refuse_preprocessing_flags(std::string_view reason);
void refuse_image_flags(std::string_view reason);

}  // namespace doppio::cli
