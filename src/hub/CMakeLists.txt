doppio_component(hub
  SOURCES
    companions.cc
  USES engine formats)
