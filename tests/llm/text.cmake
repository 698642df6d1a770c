add_executable(llm_probe llm/probe.cc)
doppio_use_headers(llm_probe doppio_llm)
target_link_libraries(llm_probe PRIVATE doppio_private)
