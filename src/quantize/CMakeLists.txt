doppio_component(quantize
  SOURCES calibrated.cc dynamic.cc products.cc
  USES formats)
