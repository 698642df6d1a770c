doppio_module(cuda
  SOURCES
    attention.cc
    backend.cc
    block_linear.cc
    convolution.cc
    driver.cc
    elementwise.cc
    gemm.cc
    gpu.cc
    language.cc
    layout.cc
    matmul.cc
    movement.cc
    normalization.cc
    packed_weights.cc
    pooling.cc
    reduction.cc
    staging.cc
    stream.cc
  USES cuda_kernels
  LINKS system::cublasLt ${CMAKE_DL_LIBS})
set_property(SOURCE gpu.cc PROPERTY COMPILE_DEFINITIONS "DOPPIO_CUDA_ARCHS=\"${DOPPIO_CUDA_ARCHS}\"")

if(USE_CUDNN)
  target_sources(doppio_module_cuda PRIVATE cudnn_convolution.cc)
  target_link_libraries(doppio_module_cuda PRIVATE system::cudnn)
  set_property(SOURCE convolution.cc PROPERTY COMPILE_DEFINITIONS DOPPIO_USE_CUDNN=1)
endif()
