doppio_component(generate
  SOURCES
    budget.cc
    decoder.cc
    pages.cc
    scheduler.cc
    step_plan.cc
  USES models runtime)
