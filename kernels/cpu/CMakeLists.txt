set(bfloat16_sources bfloat16.cc bfloat16_gemm.cc)
set(kernel_sources
  ${bfloat16_sources}
  elementwise.cc
  few_rows.cc
  fused_ops.cc
  gemm.cc
  narrow_product.cc
  pack.cc
  paged_attention.cc
  quantized.cc
  recurrent.cc
  row_by_bytes.cc
  rows.cc
  sliding.cc
  slot_layers.cc
  sparse_gemm.cc
  table.cc
  training.cc
  ttt.cc
  windows.cc)
if(USE_NNPACK)
  list(APPEND kernel_sources winograd.cc)
  set_source_files_properties(table.cc PROPERTIES COMPILE_DEFINITIONS DOPPIO_USE_NNPACK=1)
endif()

set(block_sources bit_op.cc block_product.cc grid_weights.cc matmul_4bit.cc)
set(integer_sources "")
if(USE_QNNPACK)
  set(integer_sources integer_gemm.cc)
endif()

add_library(doppio_cpu_kernels INTERFACE)
doppio_expose_headers(doppio_cpu_kernels INTERFACE)

set(DOPPIO_KERNEL_FLAGS "" CACHE STRING "More compiler flags for the CPU kernels alone")
mark_as_advanced(DOPPIO_KERNEL_FLAGS)

# Compiles the kernels once for each instruction set, in a namespace of its own. Link-time optimisation is
# off, so that no instruction can move into code that runs on a CPU without it.
function(add_instruction_set name sources)
  if(NOT sources)
    return()
  endif()
  set(target doppio_kernels_${name})
  add_library(${target} OBJECT ${sources})
  target_compile_options(${target} PRIVATE ${ARGN} -fno-lto ${DOPPIO_KERNEL_FLAGS})
  target_compile_definitions(${target} PRIVATE DOPPIO_ISA=${name} DOPPIO_ISA_NAME="${name}")
  target_link_libraries(${target} PRIVATE doppio_cpu_kernels system::hwy system::sleef)
  set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
  set_property(GLOBAL APPEND PROPERTY DOPPIO_KERNEL_TARGETS ${target})
endfunction()

list(APPEND kernel_sources ${block_sources} ${integer_sources})
add_instruction_set(baseline "${kernel_sources}")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$" AND CMAKE_SIZEOF_VOID_P EQUAL 8)
  set(avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512cd -mavx512dq -mavx512vl)
  add_instruction_set(avx2 "${kernel_sources}" ${avx2})
  if(USE_QNNPACK)
    target_sources(doppio_kernels_avx2 PRIVATE small_products.cc)
  endif()
  add_instruction_set(avx512 "${kernel_sources}" ${avx512})
  add_instruction_set(vnni "${block_sources};${integer_sources}" ${avx512} -mavx512vnni)
  set(bf16 ${avx512} -mavx512bf16 -DDOPPIO_BF16=1)
  add_instruction_set(bf16 "${bfloat16_sources}" ${bf16})
  add_instruction_set(amx "${bfloat16_sources};${integer_sources}"
    ${bf16} -mavx512vnni -mamx-tile -mamx-int8 -mamx-bf16 -DDOPPIO_AMX=1)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  add_instruction_set(dotprod "${block_sources};${integer_sources}" -march=armv8.2-a+dotprod)
  # Turns off Highway 1.0's own run-time dispatch, under which GCC inlines its operations only into "+crypto" code.
  target_compile_definitions(doppio_kernels_baseline PRIVATE TOOLCHAIN_MISS_SYS_AUXV_H)
endif()
