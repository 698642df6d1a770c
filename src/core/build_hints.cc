#include "core/build_hints.h"

#include "core/error.h"

namespace doppio {

std::string hint_to_enable([[maybe_unused]] std::string_view use_flag,
                           [[maybe_unused]] std::string_view cmake_option) {
  return text("rebuild doppio with -D{}=ON", cmake_option);
}

std::string hint_to_add_architecture(std::string_view architecture) {
  return text("rebuild doppio with -DTORCH_CUDA_ARCH_LIST={}", architecture);
}

}  // namespace doppio
