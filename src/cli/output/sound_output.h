// --wav.
#pragma once

#include <doppio/doppio.hpp>

namespace doppio::cli {

// Saves the first of `outputs`.
void save_wav(const std::string& path, const Tensors& outputs, uint32_t sample_rate);

}  // namespace doppio::cli
