cmake_minimum_required(VERSION 3.22)
project(doppio VERSION 0.1.0 DESCRIPTION "A deep learning framework that a distribution can ship" LANGUAGES C CXX)

# Raised only when a program built against the last release would break.
set(DOPPIO_SOVERSION 0)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(GNUInstallDirs)
include(Options)
include(Dependencies)
include(Components)

add_subdirectory(kernels/cpu)
add_subdirectory(src/core)
add_subdirectory(src/graph)
add_subdirectory(src/formats)
add_subdirectory(src/runtime)
add_subdirectory(src/backends/cpu)
doppio_core_library(core graph formats runtime cpu_backend)
add_subdirectory(src/api)
add_subdirectory(src/cli)
include(Install)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()

doppio_list_switches(switches)
message(STATUS "doppio ${PROJECT_VERSION}: ${switches}")
