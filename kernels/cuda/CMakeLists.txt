# Each .cu file becomes a C array that images.h lists: a fatbin or, without nvcc, the bundled PTX.

doppio_list_cuda_kernels(kernel_files "${CMAKE_CURRENT_SOURCE_DIR}")

set(arrays "")
foreach(name IN LISTS kernel_files)
  set(source "${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu")
  if(DOPPIO_CUDA_USES_PTX)
    list(APPEND arrays "${CMAKE_CURRENT_BINARY_DIR}/${name}_ptx.c")
    doppio_embed_ptx("${CMAKE_CURRENT_SOURCE_DIR}" ${name} "${CMAKE_CURRENT_BINARY_DIR}/${name}_ptx.c")
    continue()
  endif()
  add_custom_command(OUTPUT ${name}_image.c
    BYPRODUCTS ${name}.fatbin
    COMMAND "${DOPPIO_NVCC}" -fatbin -std=c++17 ${DOPPIO_NVCC_OPTIONS} "${source}" -o ${name}.fatbin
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
if(DOPPIO_CUDA_USES_PTX)
  target_compile_definitions(doppio_cuda_kernels PUBLIC DOPPIO_CUDA_USES_PTX=1)
  # A changed source must be noticed, since it makes the PTX stale.
  file(GLOB watched *.cu *.cuh *.h ptx/*.ptx)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${watched})
endif()
