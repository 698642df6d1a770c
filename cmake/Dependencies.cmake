# The system libraries that every build needs. An optional back end finds its own in its folder.

find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(glog REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.9 REQUIRED)

# Protobuf's own package knows its abseil libraries; Debian 12 has only CMake's module.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(ONNX CONFIG REQUIRED)
if(NOT TARGET ONNX::onnx_proto)
  add_library(ONNX::onnx_proto ALIAS onnx_proto)
endif()

# Defines the target system::<name> for a library whose CMake package differs between distributions. HINTS are
# installations to look in first, and NEEDED_BY is the switch that asks for it.
function(doppio_find_library name header)
  cmake_parse_arguments(PARSE_ARGV 2 given "" NEEDED_BY HINTS)
  set(header_folders ${given_HINTS})
  set(library_folders "")
  list(TRANSFORM header_folders APPEND /include)
  foreach(root IN LISTS given_HINTS)
    list(APPEND library_folders "${root}/lib64" "${root}/lib")
  endforeach()
  find_path(${name}_INCLUDE_DIR ${header} HINTS ${header_folders})
  find_library(${name}_LIBRARY ${name} HINTS ${library_folders})
  if(NOT ${name}_INCLUDE_DIR OR NOT ${name}_LIBRARY)
    if(given_NEEDED_BY)
      message(FATAL_ERROR "${given_NEEDED_BY} needs lib${name} and its header ${header}, which were not found")
    endif()
    message(FATAL_ERROR "lib${name} and its header ${header} are needed, but were not found")
  endif()
  add_library(system::${name} UNKNOWN IMPORTED GLOBAL)
  set_target_properties(system::${name} PROPERTIES
    IMPORTED_LOCATION "${${name}_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${${name}_INCLUDE_DIR}")
endfunction()

doppio_find_library(cpuinfo cpuinfo.h)
doppio_find_library(hwy hwy/highway.h)
doppio_find_library(pcre2-8 pcre2.h)
doppio_find_library(sleef sleef.h)
doppio_find_library(utf8proc utf8proc.h)
doppio_find_library(xxhash xxhash.h)

if(USE_OPENMP)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
else()
  doppio_find_library(pthreadpool pthreadpool.h)
endif()
