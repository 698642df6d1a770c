# Every switch is declared here, once. The summary and `doppio info` read this table.

set(DOPPIO_USE_FLAGS "")

macro(doppio_switch use_flag option default description)
  option(${option} "${description}" ${default})
  list(APPEND DOPPIO_USE_FLAGS ${use_flag})
  set(DOPPIO_OPTION_${use_flag} ${option})
endmacro()

if(EMSCRIPTEN)
  set(USE_CURL OFF CACHE BOOL "Downloading models by their name on the hub")
  set(USE_LIBEDIT OFF CACHE BOOL "Line editing and history in doppio chat")
endif()

doppio_switch(cuda USE_CUDA OFF "The CUDA back end")
doppio_switch(cudnn USE_CUDNN ON "With USE_CUDA, convolve with cuDNN instead of im2col and cuBLASLt")
doppio_switch(curl USE_CURL ON "Downloading models by their name on the hub")
doppio_switch(ffmpeg USE_FFMPEG OFF "Audio and video as input")
doppio_switch(heif USE_HEIF OFF "HEIC and AVIF photos as input")
doppio_switch(libedit USE_LIBEDIT ON "Line editing and history in doppio chat")
doppio_switch(mpi USE_MPI OFF "Data-parallel training under mpirun")
doppio_switch(nccl USE_NCCL OFF "Summing gradients between GPUs with NCCL")
doppio_switch(nnpack USE_NNPACK ON "Winograd convolution kernels")
doppio_switch(numpy USE_NUMPY OFF "The Python module")
doppio_switch(onnxruntime USE_ONNXRUNTIME_API OFF "A stand-in for ONNX Runtime: its C library and, with USE_NUMPY, its Python package")
doppio_switch(opencl USE_OPENCL OFF "The OpenCL back end")
doppio_switch(opencv USE_OPENCV OFF "Images as input")
doppio_switch(openmp USE_OPENMP OFF "OpenMP threads instead of pthreadpool's")
doppio_switch(qnnpack USE_QNNPACK ON "Integer kernels for int8 models")
doppio_switch(server USE_SERVER OFF "The HTTP server")
doppio_switch(test BUILD_TESTING OFF "The tests that need no network")
doppio_switch(vulkan USE_VULKAN OFF "The Vulkan back end")
doppio_switch(xnnpack USE_XNNPACK OFF "The XNNPACK back end")

option(BUILD_SHARED_LIBS "Build shared libraries" ON)

# The cache keeps the choice, for when USE_CUDA is turned on.
if(NOT USE_CUDA)
  set(USE_CUDNN OFF)
endif()

if(USE_NCCL AND NOT (USE_CUDA AND USE_MPI))
  message(FATAL_ERROR "USE_NCCL needs USE_CUDA and USE_MPI")
endif()

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND NOT CMAKE_CXX_FLAGS MATCHES "(^| )-O")
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

# Sets `result` to the switches as a USE string, such as "-cuda nnpack".
function(doppio_list_switches result)
  set(words "")
  foreach(flag IN LISTS DOPPIO_USE_FLAGS)
    if(${DOPPIO_OPTION_${flag}})
      list(APPEND words ${flag})
    else()
      list(APPEND words -${flag})
    endif()
  endforeach()
  list(JOIN words " " words)
  set(${result} "${words}" PARENT_SCOPE)
endfunction()
