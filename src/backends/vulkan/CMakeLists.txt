doppio_find_library(vulkan vulkan/vulkan_core.h NEEDED_BY USE_VULKAN)

# Debian calls it shaderc, and others shaderc_shared. Their shaderc is a static library, if they have it.
find_library(shaderc_LIBRARY NAMES shaderc_shared shaderc)
doppio_find_library(shaderc shaderc/shaderc.h NEEDED_BY USE_VULKAN)

# Debian 12's libshaderc.so lacks half of glslang, and holds the other half in another version. Its static
# libraries work.
include(CheckLibraryExists)
check_library_exists("${shaderc_LIBRARY}" shaderc_compile_into_spv "" SHADERC_LINKS_ALONE)
set(shaderc system::shaderc)
if(NOT SHADERC_LINKS_ALONE)
  set(shaderc shaderc_combined glslang MachineIndependent GenericCodeGen OGLCompiler OSDependent SPIRV
    SPIRV-Tools-opt SPIRV-Tools)
endif()

doppio_module(vulkan
  SOURCES
    attention.cc
    backend.cc
    block_linear.cc
    capabilities.cc
    compiler.cc
    convolution.cc
    epilogue.cc
    experts.cc
    generated.cc
    gpu.cc
    heap.cc
    indexing.cc
    matmul.cc
    packed_product.cc
    packed_weights.cc
    paged_attention.cc
    pipelines.cc
    product.cc
    recurrent.cc
    sampling.cc
    shader.cc
    stream.cc
  USES generator gpu vulkan_kernels
  LINKS ${shaderc} system::vulkan)
doppio_join_sources(doppio_module_vulkan)
if(BUILD_SHARED_LIBS)
  target_link_options(doppio_module_vulkan PRIVATE "LINKER:--exclude-libs,ALL")
endif()

# Vulkan's structures are filled by name, and the rest is meant to be zero.
target_compile_options(doppio_module_vulkan PRIVATE -Wno-missing-field-initializers)
