// What the flags say about images and sound.
#pragma once

#include <doppio/doppio.hpp>

namespace doppio::cli {

PreprocessorOptions preprocessor_options_from_flags();

// Both throw UsageError if a flag for images was given; `reason` is such as "a language model".
void refuse_preprocessing_flags(std::string_view reason);
void refuse_image_flags(std::string_view reason);

// The --output of a command that makes sound, for a WavStream.
std::string sound_output_from_flags(std::string_view command);

}  // namespace doppio::cli
