# The shaders are compiled when a model needs them, for its device. So the module holds their text.

file(GLOB shaders CONFIGURE_DEPENDS *.comp *.glsl)
add_custom_command(OUTPUT sources.cc
  COMMAND "${CMAKE_COMMAND}" "-DFILES=${shaders}" -DOUTPUT=sources.cc -P "${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake"
  DEPENDS ${shaders} embed.cmake
  COMMENT "Embedding the Vulkan shaders"
  VERBATIM)

doppio_component(vulkan_kernels SOURCES "${CMAKE_CURRENT_BINARY_DIR}/sources.cc")
set_target_properties(doppio_vulkan_kernels PROPERTIES CXX_VISIBILITY_PRESET hidden)
