# cmake -DFILES=<shaders> -DOUTPUT=<file> -P embed.cmake: writes the definitions of sources.h.

set(rows "")
foreach(path IN LISTS FILES)
  cmake_path(GET path FILENAME name)
  file(READ "${path}" contents)
  string(APPEND rows "{\"${name}\", R\"glsl(${contents})glsl\"},\n")
endforeach()
string(SHA1 digest "${rows}")

file(WRITE "${OUTPUT}" "#include \"kernels/vulkan/sources.h\"

namespace doppio::vulkan {

constexpr ShaderFile kFiles[] = {${rows}};
std::span<const ShaderFile> shader_files() { return kFiles; }
const char* shader_digest() { return \"${digest}\"; }

}
")
