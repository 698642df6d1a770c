# How folders become targets.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra>")

# Where the build ran must not show in what it makes. Paths in debug information are the builder's to map.
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>"
                    "$<$<COMPILE_LANGUAGE:C,CXX>:-fmacro-prefix-map=${PROJECT_BINARY_DIR}/=>")
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# The build tree has the installed layout, so modules are found the same way in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

# Lets `target`, and those that use it, include the current folder as "graph/..." or "kernels/cpu/...". Each
# folder has an include root of its own, so including a folder that is not a dependency fails to compile.
function(doppio_expose_headers target scope)
  file(RELATIVE_PATH prefix "${PROJECT_SOURCE_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}")
  string(REGEX REPLACE "^src/" "" prefix "${prefix}")
  set(root "${PROJECT_BINARY_DIR}/headers/${target}")
  cmake_path(GET prefix PARENT_PATH parent)
  file(MAKE_DIRECTORY "${root}/${parent}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${root}/${prefix}" SYMBOLIC)
  target_include_directories(${target} ${scope} "$<BUILD_INTERFACE:${root}>")
endfunction()

# Compiling several files as one reads their headers once, which nearly halves the build. So a name in an unnamed
# namespace must be unique in its target. -DCMAKE_UNITY_BUILD=OFF compiles each file alone.
set(joins_sources ON)
if(DEFINED CMAKE_UNITY_BUILD)
  set(joins_sources ${CMAKE_UNITY_BUILD})
endif()
set(CMAKE_UNITY_BUILD OFF)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 32 CACHE STRING "Files that are compiled as one; fewer make a rebuild quicker")
function(doppio_join_sources target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${joins_sources})
  # GCC would take the files for headers, whose private types would differ in each file that included them.
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>")
endfunction()

# A folder may use only those that were added before it, so the layers can have no cycle.
function(doppio_expect_lower_layers target)
  foreach(used IN LISTS ARGN)
    if(NOT TARGET ${used})
      message(FATAL_ERROR "${target} uses ${used}, which is not a layer below it; see docs/architecture.md")
    endif()
  endforeach()
endfunction()

# doppio_component(<name> SOURCES ... [USES <component>...] [LINKS <library>...])
# Defines the object library doppio_<name> for the current folder.
function(doppio_component name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;LINKS")
  list(TRANSFORM arg_USES PREPEND doppio_)
  doppio_expect_lower_layers(doppio_${name} ${arg_USES})
  add_library(doppio_${name} OBJECT ${arg_SOURCES})
  target_link_libraries(doppio_${name} PUBLIC ${arg_USES} PRIVATE ${arg_LINKS})
  doppio_expose_headers(doppio_${name} PUBLIC)
  doppio_join_sources(doppio_${name})
endfunction()

# Links components into doppio_private, the library that libdoppio, the modules and the tests share. It
# promises no ABI, so its file name carries the whole version.
function(doppio_core_library)
  list(TRANSFORM ARGN PREPEND doppio_ OUTPUT_VARIABLE components)
  get_property(kernels GLOBAL PROPERTY DOPPIO_KERNEL_TARGETS)
  add_library(doppio_private)
  target_link_libraries(doppio_private PRIVATE ${components} ${kernels})
  set_target_properties(doppio_private PROPERTIES OUTPUT_NAME doppio-core-${PROJECT_VERSION})
  if(BUILD_SHARED_LIBS)
    # nodelete: its handlers for SIGBUS and fork outlive a dlclose.
    target_link_options(doppio_private PRIVATE "LINKER:-Bsymbolic-functions" "LINKER:-z,nodelete")
  endif()
endfunction()

# doppio_module(<name> [NOT_A_BACKEND] SOURCES ... [USES <component>...] [LINKS <library>...])
# Defines doppio_module_<name>: <libdir>/doppio/<name>.so or, in a static build, a part of libdoppio.
function(doppio_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg NOT_A_BACKEND "" "SOURCES;USES;LINKS")
  list(TRANSFORM arg_USES PREPEND doppio_)
  set(target doppio_module_${name})
  doppio_expect_lower_layers(${target} ${arg_USES})
  if(BUILD_SHARED_LIBS)
    add_library(${target} MODULE ${arg_SOURCES})
    set_target_properties(${target} PROPERTIES
      PREFIX ""
      OUTPUT_NAME ${name}
      CXX_VISIBILITY_PRESET hidden
      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/doppio")
  else()
    add_library(${target} STATIC ${arg_SOURCES})
  endif()
  doppio_use_headers(${target} doppio_runtime)
  target_link_libraries(${target} PRIVATE doppio_private ${arg_USES} ${arg_LINKS})
  doppio_expose_headers(${target} PRIVATE)
  set_property(GLOBAL APPEND PROPERTY DOPPIO_MODULES ${name})
  if(NOT arg_NOT_A_BACKEND)
    set_property(GLOBAL APPEND PROPERTY DOPPIO_BACKENDS ${name})
  endif()
endfunction()

# Gives `target` the headers of components whose code it gets from doppio_private.
function(doppio_use_headers target)
  doppio_expect_lower_layers(${target} ${ARGN})
  foreach(component IN LISTS ARGN)
    target_include_directories(${target} PRIVATE "$<TARGET_PROPERTY:${component},INTERFACE_INCLUDE_DIRECTORIES>")
    target_compile_definitions(${target} PRIVATE "$<TARGET_PROPERTY:${component},INTERFACE_COMPILE_DEFINITIONS>")
  endforeach()
  target_link_libraries(${target} PRIVATE fmt::fmt)
endfunction()

# A system's package has no RPATH. The loader searches no other prefix, so there `target`, which is installed in
# `folder`, finds our libraries relative to itself, unless the builder says otherwise.
function(doppio_find_libraries_from target folder)
  if(BUILD_SHARED_LIBS AND NOT CMAKE_INSTALL_PREFIX MATCHES "^/(usr/?)?$" AND NOT DEFINED CMAKE_INSTALL_RPATH)
    file(RELATIVE_PATH to_libraries "${folder}" "${CMAKE_INSTALL_FULL_LIBDIR}")
    string(REGEX REPLACE "/$" "" rpath "$ORIGIN/${to_libraries}")
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "${rpath}")
  endif()
endfunction()
