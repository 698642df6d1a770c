doppio_component(graph
  SOURCES
    operators/control_flow.cc
    operators/fused.cc
    operators/registry.cc
    activation.cc
    attributes.cc
    builder.cc
    dim.cc
    graph.cc
    permutation.cc
    schema.cc
    window.cc
  USES core)
