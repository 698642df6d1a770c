# The tests of the optional back ends. Those that need a GPU report themselves skipped without one.

function(doppio_module_test name)
  doppio_test(${name} backends/agreement.cc ${ARGN})
  target_compile_definitions(${name}_test PRIVATE DOPPIO_MODULE_ENTRY=doppio_module_${name} "DOPPIO_DEVICE=\"${name}\"")
  if(BUILD_SHARED_LIBS)
    target_compile_definitions(${name}_test PRIVATE "DOPPIO_MODULE_FILE=\"${name}.so\"")
    target_link_libraries(${name}_test PRIVATE ${CMAKE_DL_LIBS})
    add_dependencies(${name}_test doppio_module_${name})
  else()
    target_link_libraries(${name}_test PRIVATE doppio_module_${name})
  endif()
endfunction()

add_test(NAME cuda_architectures
  COMMAND "${CMAKE_COMMAND}" -P "${CMAKE_CURRENT_SOURCE_DIR}/cmake/cuda_architectures_test.cmake")
add_test(NAME cuda_ptx COMMAND "${CMAKE_COMMAND}" -P "${CMAKE_CURRENT_SOURCE_DIR}/cmake/cuda_ptx_test.cmake")

set(gpu_tests backend block_linear experts kernels language products slot_layers)
list(TRANSFORM gpu_tests REPLACE ".+" "backends/gpu/\\0_test.cc")
list(APPEND gpu_tests backends/generator/generator_test.cc generate/placement_test.cc)

if(USE_CUDA)
  doppio_module_test(cuda ${gpu_tests} backends/cuda/libraries_test.cc backends/cuda/module_test.cc
    backends/cuda/float8_test.cc backends/cuda/own_products_test.cc backends/cuda/persistent_test.cc
    backends/cuda/streaming_test.cc)
  doppio_use_headers(cuda_test doppio_generate)
  set_property(TEST cuda PROPERTY WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_property(SOURCE backends/cuda/module_test.cc backends/cuda/own_products_test.cc
    backends/cuda/persistent_test.cc PROPERTY COMPILE_DEFINITIONS
    "DOPPIO_CUDA_ARCHS=\"${DOPPIO_CUDA_ARCHS}\"" DOPPIO_CUDA_USES_PTX=$<BOOL:${DOPPIO_CUDA_USES_PTX}>)
  set_property(SOURCE backends/cuda/libraries_test.cc PROPERTY COMPILE_DEFINITIONS
    DOPPIO_USE_CUDNN=$<BOOL:${USE_CUDNN}>)

  # The module exports only its entry point, so this compiles the file again. It needs no GPU.
  doppio_test(cuda_phases backends/cuda/phase_list_test.cc "${PROJECT_SOURCE_DIR}/src/backends/cuda/phase_list.cc")
  target_include_directories(cuda_phases_test PRIVATE "$<TARGET_PROPERTY:doppio_module_cuda,INCLUDE_DIRECTORIES>")
  # Only GoogleTest's static variables use the core library, and the linker sees them too late.
  target_link_options(cuda_phases_test PRIVATE LINKER:--no-as-needed)
endif()

if(USE_OPENCL)
  doppio_module_test(opencl backends/generator/generator_test.cc)
  set_property(TEST opencl PROPERTY ENVIRONMENT "XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache")
endif()

if(USE_VULKAN)
  doppio_module_test(vulkan ${gpu_tests} backends/vulkan/math_test.cc backends/vulkan/products_test.cc)
  doppio_use_headers(vulkan_test doppio_generate)
  set_property(TEST vulkan PROPERTY WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  # These need hundreds of shaders, which take lavapipe minutes to compile. `ctest -C sweeps` adds them.
  string(JOIN : sweeps *InEveryEncoding* *SeveralWavesOfBlocks* Gpu.ConvolutionsAgreeOnEveryPath
    Gpu.AttentionTakesAnyLengthsAndMasks)
  add_test(NAME vulkan_sweeps COMMAND vulkan_test "--gtest_filter=${sweeps}" CONFIGURATIONS sweeps)
  # The validation layers are used if they are installed. Lavapipe compiles twice as fast without optimising.
  set_tests_properties(vulkan vulkan_sweeps PROPERTIES FAIL_REGULAR_EXPRESSION "Validation (Error|Warning)" COST 1000 ENVIRONMENT
    "XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache;VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation;GALLIVM_PERF=nopt")
  set_property(TEST vulkan APPEND PROPERTY ENVIRONMENT "GTEST_FILTER=-${sweeps}")
endif()

if(USE_XNNPACK)
  doppio_module_test(xnnpack backends/xnnpack/backend_test.cc)
endif()
