// The flags that every command that runs a model shares.
#pragma once

#include <doppio/doppio.hpp>

namespace doppio::cli {

constexpr uint64_t kMebibyte = uint64_t{1} << 20;

// In bytes; zero if it is not given.
uint64_t memory_limit_from_flag();

ModelOptions model_options_from_flags();

// For the commands whose device is "auto" by default. With no GPU, nothing is said of the choice.
void prefer_gpu(ModelOptions& options);

}  // namespace doppio::cli
