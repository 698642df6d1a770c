include(plain/sources.cmake)
doppio_component(cpu_backend
  SOURCES
    ${plain_sources}
    backend.cc
    processor.cc
    tuned/attention.cc
    tuned/batch_norm.cc
    tuned/block_linear.cc
    tuned/block_rows.cc
    tuned/conv.cc
    tuned/elementwise.cc
    tuned/geometry.cc
    tuned/integer_weights.cc
    tuned/matmul.cc
    tuned/paged_attention.cc
    tuned/panel_matrix.cc
    tuned/panel_product.cc
    tuned/patches.cc
    tuned/pool.cc
    tuned/product.cc
    tuned/quantization.cc
    tuned/quantized_depthwise.cc
    tuned/quantized_product.cc
    tuned/row_gradients.cc
    tuned/rows.cc
    tuned/sample.cc
    tuned/transpose.cc
    tuned/tuned.cc
    tuned/updates.cc
    tuned/window_gradients.cc
    tuned/winograd.cc
    widen.cc
  USES runtime cpu_kernels
  LINKS Eigen3::Eigen system::cpuinfo system::pcre2-8)
if(USE_QNNPACK)
  set_source_files_properties(processor.cc PROPERTIES COMPILE_DEFINITIONS DOPPIO_USE_QNNPACK=1)
endif()
