doppio_module(cuda
  SOURCES
    attention.cc
    backend.cc
    convolution.cc
    driver.cc
    elementwise.cc
    gemm.cc
    gpu.cc
    layout.cc
    matmul.cc
    movement.cc
    normalization.cc
    pooling.cc
    reduction.cc
    stream.cc
  USES cuda_kernels
  LINKS cuda::cublasLt ${CMAKE_DL_LIBS})
set_property(SOURCE gpu.cc PROPERTY COMPILE_DEFINITIONS "DOPPIO_CUDA_ARCHS=\"${DOPPIO_CUDA_ARCHS}\"")

if(USE_CUDNN)
  target_sources(doppio_module_cuda PRIVATE cudnn_convolution.cc)
  target_link_libraries(doppio_module_cuda PRIVATE cuda::cudnn)
  set_property(SOURCE convolution.cc PROPERTY COMPILE_DEFINITIONS DOPPIO_USE_CUDNN=1)
endif()
