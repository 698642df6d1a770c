# A stored plan is only good for the code that made it, whatever the version says.
file(GLOB_RECURSE planning_sources CONFIGURE_DEPENDS LIST_DIRECTORIES false
  ../backends/* ../core/* ../engine/* ../formats/onnx/* ../graph/* ../runtime/* ../../kernels/*)
list(FILTER planning_sources INCLUDE REGEX "\\.(cc|h|cu|cuh)$")
file(CONFIGURE OUTPUT planning_sources.txt CONTENT "${planning_sources}")
add_custom_command(OUTPUT release.cc
  COMMAND "${CMAKE_COMMAND}" "-DRELEASE=${PROJECT_VERSION} ${USE_NNPACK} ${USE_QNNPACK}"
    -P "${CMAKE_CURRENT_SOURCE_DIR}/write_release.cmake"
  DEPENDS write_release.cmake "${CMAKE_CURRENT_BINARY_DIR}/planning_sources.txt" ${planning_sources}
  COMMENT "Hashing the sources that engines depend on"
  VERBATIM)

doppio_component(engine
  SOURCES
    "${CMAKE_CURRENT_BINARY_DIR}/release.cc"
    build.cc
    choice.cc
    chunks.cc
    container.cc
    engine.cc
    folders.cc
    graph_codec.cc
    source.cc
  USES formats runtime
  LINKS system::xxhash)
set_property(SOURCE folders.cc PROPERTY COMPILE_DEFINITIONS
  "DOPPIO_SYSTEM_ENGINE_DIR=\"${CMAKE_INSTALL_FULL_LOCALSTATEDIR}/cache/doppio/engines\"")
