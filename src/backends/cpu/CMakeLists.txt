include(plain/sources.cmake)
doppio_component(cpu_backend
  SOURCES
    ${plain_sources}
    backend.cc
    processor.cc
    widen.cc
  USES runtime cpu_kernels
  LINKS Eigen3::Eigen system::cpuinfo)
