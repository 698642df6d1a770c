doppio_component(runtime
  SOURCES
    arena.cc
    context.cc
    control_flow.cc
    environment.cc
    evaluate.cc
    kernel.cc
    plan_cache.cc
    planner.cc
    program.cc
    replays.cc
    schedule.cc
    session.cc
    stage.cc
    weight_cache.cc
  USES graph)
