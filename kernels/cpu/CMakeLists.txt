set(kernel_sources
  elementwise.cc
  gemm.cc
  pack.cc
  rows.cc
  table.cc
  windows.cc)
if(USE_NNPACK)
  list(APPEND kernel_sources winograd.cc)
  set_source_files_properties(table.cc PROPERTIES COMPILE_DEFINITIONS DOPPIO_USE_NNPACK=1)
endif()

add_library(doppio_cpu_kernels INTERFACE)
doppio_expose_headers(doppio_cpu_kernels INTERFACE)

# Compiles the kernels once for each instruction set, in a namespace of its own. Link-time optimisation is
# off, so that no instruction can move into code that runs on a CPU without it.
function(add_instruction_set name)
  set(target doppio_kernels_${name})
  add_library(${target} OBJECT ${kernel_sources})
  target_compile_options(${target} PRIVATE ${ARGN} -fno-lto)
  target_compile_definitions(${target} PRIVATE DOPPIO_ISA=${name} DOPPIO_ISA_NAME="${name}")
  target_link_libraries(${target} PRIVATE doppio_cpu_kernels system::hwy system::sleef)
  set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
  set_property(GLOBAL APPEND PROPERTY DOPPIO_KERNEL_TARGETS ${target})
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  set(avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2)
  add_instruction_set(avx2 ${avx2})
  add_instruction_set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
endif()
