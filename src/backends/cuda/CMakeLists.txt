doppio_find_library(nvrtc nvrtc.h NEEDED_BY USE_CUDA HINTS ${DOPPIO_CUDA_ROOTS})

doppio_module(cuda
  SOURCES
    attention.cc
    attention_rules.cc
    backend.cc
    batch_product.cc
    block_linear.cc
    convolution.cc
    dense_product.cc
    depthwise.cc
    driver.cc
    elementwise.cc
    experts.cc
    gemm.cc
    generated.cc
    gpu.cc
    language.cc
    layout.cc
    matmul.cc
    movement.cc
    normalization.cc
    packed_weights.cc
    passes.cc
    persistent.cc
    phase_list.cc
    pooling.cc
    random.cc
    recurrence.cc
    reduction.cc
    slot_layers.cc
    staging.cc
    stream.cc
    streamed_weights.cc
    tile_product.cc
    updates.cc
    weight_ring.cc
  USES cuda_kernels generator gpu
  LINKS system::cublasLt system::nvrtc ${CMAKE_DL_LIBS})
set_property(SOURCE backend.cc gpu.cc PROPERTY COMPILE_DEFINITIONS "DOPPIO_CUDA_ARCHS=\"${DOPPIO_CUDA_ARCHS}\"")
target_compile_definitions(doppio_module_cuda PRIVATE DOPPIO_USE_CUDNN=$<BOOL:${USE_CUDNN}>)

if(USE_CUDNN)
  target_sources(doppio_module_cuda PRIVATE cudnn.cc cudnn_attention.cc cudnn_convolution.cc)
  target_link_libraries(doppio_module_cuda PRIVATE system::cudnn)
endif()
