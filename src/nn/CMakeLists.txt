doppio_component(nn
  SOURCES
    activation.cc
    attention.cc
    convolution.cc
    definition.cc
    initializer.cc
    linear.cc
    named_layers.cc
    norm.cc
    scope.cc
    step.cc
    stored_weights.cc
  USES formats
  LINKS system::xxhash)
