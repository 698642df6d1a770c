# A project of its own, which builds against an installed doppio.
cmake_minimum_required(VERSION 3.22)
project(doppio_examples LANGUAGES C CXX)

find_package(doppio 0.1 REQUIRED)

file(GLOB sources *.c *.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE doppio::doppio)
endforeach()
