include(CheckCXXSourceCompiles)

doppio_find_library(XNNPACK xnnpack.h)
if(NOT TARGET system::pthreadpool)
  doppio_find_library(pthreadpool pthreadpool.h)
endif()

doppio_module(xnnpack
  SOURCES backend.cc elementwise.cc subgraph.cc
  LINKS system::XNNPACK system::pthreadpool)

# XNNPACK has no version number. In late 2024, two functions replaced those for each element-wise operator.
set(CMAKE_REQUIRED_LIBRARIES system::XNNPACK system::pthreadpool)
check_cxx_source_compiles([[
  #include <xnnpack.h>
  int main() {
    const xnn_binary_params bounds = {0, 1};
    return xnn_define_unary(nullptr, xnn_unary_clamp, nullptr, 0, 0, 0) +
           xnn_define_binary(nullptr, xnn_binary_add, &bounds, 0, 0, 0, 0);
  }]] DOPPIO_XNNPACK_HAS_GENERIC_OPERATORS)
if(DOPPIO_XNNPACK_HAS_GENERIC_OPERATORS)
  target_compile_definitions(doppio_module_xnnpack PRIVATE DOPPIO_XNNPACK_HAS_GENERIC_OPERATORS=1)
endif()
