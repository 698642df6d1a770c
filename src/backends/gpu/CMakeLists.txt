# What the CUDA and Vulkan back ends decide alike. It is part of both modules.
add_library(doppio_gpu STATIC attention_operands.cc image_channels.cc recurrent_cell.cc)
set_target_properties(doppio_gpu PROPERTIES CXX_VISIBILITY_PRESET hidden)
doppio_use_headers(doppio_gpu doppio_runtime)
doppio_expose_headers(doppio_gpu PUBLIC)
doppio_join_sources(doppio_gpu)
if(NOT BUILD_SHARED_LIBS)
  install(TARGETS doppio_gpu)
endif()
