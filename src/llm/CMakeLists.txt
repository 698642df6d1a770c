doppio_component(llm
  SOURCES
    pages.cc
  USES runtime formats)
