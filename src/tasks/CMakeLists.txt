doppio_component(tasks
  SOURCES
    runner.cc
  USES generate media)
