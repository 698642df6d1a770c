// The flags that every command that runs a model shares.
#pragma once

#include <doppio/doppio.hpp>

namespace doppio::cli {

ModelOptions model_options_from_flags();

}  // namespace doppio::cli
