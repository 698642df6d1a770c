doppio_component(hub
  SOURCES
    choice.cc
    companions.cc
    local.cc
    resolve.cc
  USES engine formats)
