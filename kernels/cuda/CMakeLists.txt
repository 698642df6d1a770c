# Each file becomes a fatbin, and then a C array that images.h lists.

set(kernel_files attention elementwise fused_ops matmul_4bit movement normalization paged_attention reduction
  sample window)

string(REPLACE " " ";" architectures "${DOPPIO_CUDA_ARCHS}")
doppio_cuda_gencode(nvcc_options "${architectures}")
if(CMAKE_CUDA_HOST_COMPILER)
  list(APPEND nvcc_options -ccbin "${CMAKE_CUDA_HOST_COMPILER}")
endif()
separate_arguments(builder_options UNIX_COMMAND "$ENV{CUDAFLAGS} ${CMAKE_CUDA_FLAGS}")

set(arrays "")
foreach(name IN LISTS kernel_files)
  set(source "${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu")
  add_custom_command(OUTPUT ${name}_image.c
    BYPRODUCTS ${name}.fatbin
    COMMAND "${DOPPIO_NVCC}" -fatbin -std=c++17 ${nvcc_options} ${builder_options} "${source}" -o ${name}.fatbin
      -MD -MF ${name}.d -MT ${name}_image.c
    COMMAND "${DOPPIO_BIN2C}" --const --type longlong --name doppio_${name}_image ${name}.fatbin > ${name}_image.c
    DEPENDS "${source}"
    DEPFILE ${name}.d
    COMMENT "Building CUDA kernels ${name}.cu"
    VERBATIM)
  list(APPEND arrays "${CMAKE_CURRENT_BINARY_DIR}/${name}_image.c")
endforeach()

doppio_component(cuda_kernels SOURCES ${arrays})
set_target_properties(doppio_cuda_kernels PROPERTIES C_VISIBILITY_PRESET hidden)
