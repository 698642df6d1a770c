# The whole build under Emscripten: the core, the CPU back end, and a module for JavaScript.

foreach(flag IN LISTS DOPPIO_USE_FLAGS)
  if(${DOPPIO_OPTION_${flag}} AND NOT flag MATCHES "^q?nnpack$")
    message(FATAL_ERROR "${DOPPIO_OPTION_${flag}} cannot be used for WebAssembly")
  endif()
endforeach()
set(BUILD_SHARED_LIBS OFF)

include(WasmDependencies)
include(Components)
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
add_compile_options("SHELL:-include \"${PROJECT_SOURCE_DIR}/src/wasm/missing_standard.h\"")

foreach(folder kernels/cpu src/core src/graph src/formats src/runtime src/engine src/hub src/backends/cpu)
  add_subdirectory(${folder})
endforeach()
# Kernels work their scratch sizes out in 64 bits.
target_compile_options(doppio_cpu_backend PRIVATE -Wno-c++11-narrowing)
doppio_core_library(core graph formats runtime engine hub cpu_backend)
add_subdirectory(src/wasm)
