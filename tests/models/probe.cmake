add_executable(checkpoint_probe models/probe.cc)
doppio_use_headers(checkpoint_probe doppio_chat doppio_models)
target_link_libraries(checkpoint_probe PRIVATE doppio_private)

foreach(format json utf8)
  doppio_test(${format} formats/${format}_test.cc)
  doppio_use_headers(${format}_test doppio_formats)
endforeach()
