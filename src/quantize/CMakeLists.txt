doppio_component(quantize
  SOURCES blocks.cc calibrated.cc dynamic.cc language.cc products.cc while_loading.cc
  USES formats models)
