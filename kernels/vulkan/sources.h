// The text of this folder's shaders.
#pragma once

#include <span>
#include <string_view>

namespace doppio::vulkan {

struct ShaderFile {
  std::string_view name;
  std::string_view text;
};

std::span<const ShaderFile> shader_files();

// It changes with any of them.
const char* shader_digest();

}  // namespace doppio::vulkan
