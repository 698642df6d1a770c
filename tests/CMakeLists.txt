find_package(GTest REQUIRED)

# doppio_test(<name> <source>...)
# A GoogleTest program that sees the library's internals, and runs as one test.
function(doppio_test name)
  add_executable(${name}_test ${ARGN})
  target_include_directories(${name}_test PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  doppio_use_headers(${name}_test doppio_formats doppio_cpu_backend)
  target_link_libraries(${name}_test PRIVATE doppio_private GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()
add_subdirectory(packaging)

doppio_test(precision graph/passes/precision_test.cc)
include(backends/modules.cmake)
add_subdirectory(conformance)
add_subdirectory(expected)
add_subdirectory(fuzz)
include(internals.cmake)
include(models/probe.cmake)

if(USE_SERVER)
  doppio_test(form serve/http/form_test.cc)
  target_link_libraries(form_test PRIVATE doppio_form)
endif()

# tests/media runs it.
if(USE_FFMPEG)
  add_executable(watch_example "${PROJECT_SOURCE_DIR}/examples/watch.cc")
  target_link_libraries(watch_example PRIVATE doppio)
endif()

# tests/train runs it.
if(USE_MPI)
  add_executable(ranks_host train/ranks_host.cc)
  target_link_libraries(ranks_host PRIVATE doppio system::mpi)
  set_target_properties(ranks_host PROPERTIES ENABLE_EXPORTS ON)
endif()
