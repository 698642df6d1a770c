# It is part of each module that uses it, so a build for the CPU alone does not compile it.
add_library(doppio_generator STATIC
  arithmetic.cc
  c_printer.cc
  emitter.cc
  expression.cc
  generator.cc
  grouping.cc
  index.cc
  movement.cc
  printer.cc
  recipes.cc
  reductions.cc
  source.cc
  windows.cc)
set_target_properties(doppio_generator PROPERTIES CXX_VISIBILITY_PRESET hidden)
doppio_use_headers(doppio_generator doppio_runtime)
doppio_expose_headers(doppio_generator PUBLIC)
if(NOT BUILD_SHARED_LIBS)
  install(TARGETS doppio_generator)
endif()
