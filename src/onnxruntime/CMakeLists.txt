# A program asks for OrtGetApiBase in the version of the ONNX Runtime that it was linked with. glibc gives it
# a symbol that has no version, if the library defines that version. So each release has an empty node.
set(nodes "DOPPIO { local: _Z*; doppio_*; };\n")
foreach(minor RANGE 63)
  foreach(patch RANGE 9)
    string(APPEND nodes "VERS_1.${minor}.${patch} {};\n")
  endforeach()
endforeach()
set(version_script "${CMAKE_CURRENT_BINARY_DIR}/versions.map")
file(CONFIGURE OUTPUT "${version_script}" CONTENT "${nodes}")

add_library(doppio_onnxruntime SHARED
  binding.cc
  containers.cc
  device_blocks.cc
  entry_names.cc
  environment.cc
  key_values.cc
  memory.cc
  metadata.cc
  options.cc
  providers.cc
  run.cc
  session.cc
  status.cc
  strings.cc
  table.cc
  types.cc
  value.cc)
set_target_properties(doppio_onnxruntime PROPERTIES
  OUTPUT_NAME onnxruntime
  SOVERSION 1
  CXX_VISIBILITY_PRESET hidden
  LINK_DEPENDS "${version_script}")
target_compile_definitions(doppio_onnxruntime PRIVATE DOPPIO_RELEASE="${PROJECT_VERSION}")
target_compile_options(doppio_onnxruntime PRIVATE $<$<CONFIG:Release>:-Os>)
find_package(Threads REQUIRED)
target_link_libraries(doppio_onnxruntime PRIVATE doppio Threads::Threads)
# nodelete: the allocators and RunAsync's threads outlive a dlclose.
target_link_options(doppio_onnxruntime PRIVATE
  "LINKER:--version-script=${version_script}" "LINKER:--exclude-libs,ALL" "LINKER:-z,nodelete")
doppio_expose_headers(doppio_onnxruntime PRIVATE)
doppio_join_sources(doppio_onnxruntime)

install(TARGETS doppio_onnxruntime)
doppio_find_libraries_from(doppio_onnxruntime "${CMAKE_INSTALL_FULL_LIBDIR}")
