doppio_component(quantize
  SOURCES
    blocks.cc
    calibrated.cc
    dynamic.cc
    fitting.cc
    grid_search.cc
    importance.cc
    input_probe.cc
    language.cc
    merge.cc
    mixes.cc
    packing.cc
    products.cc
    trained.cc
    while_loading.cc
  USES formats models)
