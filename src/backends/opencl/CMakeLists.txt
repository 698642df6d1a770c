doppio_find_library(OpenCL CL/cl.h NEEDED_BY USE_OPENCL)
doppio_find_library(clblast clblast_c.h NEEDED_BY USE_OPENCL)

doppio_module(opencl
  SOURCES
    backend.cc
    device.cc
    generated.cc
    products.cc
    queue.cc
  USES generator
  LINKS system::clblast system::OpenCL)
target_compile_definitions(doppio_module_opencl PRIVATE CL_TARGET_OPENCL_VERSION=120)
