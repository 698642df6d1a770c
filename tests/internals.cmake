# The tests of the layers below the public API.

add_library(doppio_test_graph STATIC test_graph.cc)
doppio_use_headers(doppio_test_graph doppio_cpu_backend)
target_link_libraries(doppio_test_graph PUBLIC doppio_private GTest::gtest)

doppio_test(core core/core_test.cc core/fork_test.cc)
target_compile_definitions(core_test PRIVATE DOPPIO_IS_SHARED=$<BOOL:${BUILD_SHARED_LIBS}>)
doppio_test(graph graph/dim_test.cc graph/parts_test.cc graph/passes/channels_last_test.cc graph/passes/fusion_test.cc)
doppio_test(runtime runtime/runtime_test.cc)
doppio_test(allocation runtime/allocation_test.cc)
doppio_test(polynomials kernels/cpu/polynomials_test.cc)
doppio_test(sparse_gemm kernels/cpu/sparse_gemm_test.cc)
doppio_test(tuned
  backends/cpu/bfloat16_test.cc backends/cpu/experts_test.cc backends/cpu/language_test.cc backends/cpu/shared_panels_test.cc
  backends/cpu/chains_test.cc backends/cpu/quantized_test.cc backends/cpu/tuned_test.cc)
set_property(SOURCE backends/cpu/shared_panels_test.cc PROPERTY INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}")
doppio_test(scheduler generate/scheduler_test.cc)
doppio_use_headers(scheduler_test doppio_generate)
doppio_test(placement generate/placement_test.cc generate/simulated_gpus.cc)
doppio_use_headers(placement_test doppio_generate)
set_property(TEST placement PROPERTY WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
foreach(name core graph runtime allocation scheduler tuned)
  target_link_libraries(${name}_test PRIVATE doppio_test_graph)
endforeach()
target_link_libraries(polynomials_test PRIVATE system::sleef)
target_compile_definitions(tuned_test PRIVATE
  DOPPIO_USE_NNPACK=$<BOOL:${USE_NNPACK}>
  DOPPIO_USE_QNNPACK=$<BOOL:${USE_QNNPACK}>)

get_property(kernel_targets GLOBAL PROPERTY DOPPIO_KERNEL_TARGETS)
foreach(target IN LISTS kernel_targets)
  string(REPLACE doppio_kernels_ "" isa ${target})
  # The vnni set takes bf16's kernels where the CPU can run them.
  if(NOT isa STREQUAL bf16)
    add_test(NAME tuned_${isa} COMMAND tuned_test)
    set_tests_properties(tuned_${isa} PROPERTIES
      ENVIRONMENT DOPPIO_CPU_ISA=${isa}
      SKIP_REGULAR_EXPRESSION "this CPU lacks")
  endif()
  if(NOT isa STREQUAL baseline)
    add_test(NAME isolation_${isa}
      COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/kernels/cpu/isolation_test.sh" "${CMAKE_NM}" ${isa} $<TARGET_OBJECTS:${target}>
      COMMAND_EXPAND_LISTS)
  endif()
endforeach()

doppio_test(grammar text/grammar_test.cc)
doppio_use_headers(grammar_test doppio_grammar)
add_executable(grammar_probe text/grammar_probe.cc)
doppio_use_headers(grammar_probe doppio_grammar)
target_link_libraries(grammar_probe PRIVATE doppio_private)
