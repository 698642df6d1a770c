add_executable(llm_probe llm/probe.cc)
doppio_use_headers(llm_probe doppio_llm)
target_link_libraries(llm_probe PRIVATE doppio_private)

doppio_test(utf8 llm/utf8_test.cc)
doppio_use_headers(utf8_test doppio_llm)
