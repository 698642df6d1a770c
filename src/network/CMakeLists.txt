doppio_component(network
  SOURCES
    layers.cc
    network.cc
  USES formats train
  LINKS system::xxhash)
