// The flags that every command that runs a model shares.
#pragma once

#include <doppio/doppio.hpp>

namespace doppio::cli {

constexpr uint64_t kMebibyte = uint64_t{1} << 20;

ModelOptions model_options_from_flags();

}  // namespace doppio::cli
