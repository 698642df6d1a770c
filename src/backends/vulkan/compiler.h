// From GLSL to SPIR-V, by shaderc.
#pragma once

#include <string>

namespace doppio::vulkan {

// The source may include the files of kernels/vulkan. Any thread may call it.
std::string compile_glsl(const std::string& source);

// Whether the shaderc that is installed knows cooperative matrices.
bool can_compile_matrices();

}  // namespace doppio::vulkan
