doppio_component(nn
  SOURCES
    activation.cc
    attention.cc
    convolution.cc
    definition.cc
    experts.cc
    initializer.cc
    latent_attention.cc
    linear.cc
    named_layers.cc
    norm.cc
    recurrent.cc
    scope.cc
    step.cc
    stored_weights.cc
    ttt.cc
    ttt_sequences.cc
  USES formats
  LINKS system::xxhash)
