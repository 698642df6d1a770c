// How errors tell a user to rebuild. A distribution rewords them here, for its own tools.
#pragma once

#include <string>
#include <string_view>

namespace doppio {

std::string hint_to_enable(std::string_view use_flag, std::string_view cmake_option);

// `architecture` is as TORCH_CUDA_ARCH_LIST spells it, such as "8.6".
std::string hint_to_add_architecture(std::string_view architecture);

}  // namespace doppio
