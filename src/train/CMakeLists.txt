doppio_component(train
  SOURCES
    arithmetic_gradients.cc
    autodiff.cc
    checkpoint.cc
    data.cc
    exchange.cc
    export.cc
    fit.cc
    layer_gradients.cc
    loss.cc
    movement_gradients.cc
    recurrent_gradients.cc
    step_graph.cc
    subject.cc
    trainer.cc
    weights.cc
  USES formats parallel runtime
  LINKS system::xxhash)
