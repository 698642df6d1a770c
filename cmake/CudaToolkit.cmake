# Finds nvcc and the CUDA libraries, and sets DOPPIO_CUDA_ARCHS, and DOPPIO_NVCC_OPTIONS or DOPPIO_CUDA_USES_PTX.
# nvcc compiles device code only, so CMake's CUDA language, with its runtime library and its link step, is not
# enabled.

include(CudaArchitectures)
include(CudaPtx)

set(TORCH_CUDA_ARCH_LIST "$ENV{TORCH_CUDA_ARCH_LIST}" CACHE STRING
  "The GPUs to build for, such as \"8.6 9.0+PTX\"; empty means the common ones")
set(CMAKE_CUDA_HOST_COMPILER "$ENV{CUDAHOSTCXX}" CACHE STRING "The C++ compiler that nvcc preprocesses with")

set(DOPPIO_CUDA_FALLBACK /usr/local/cuda)
if(NOT "$ENV{CUDA_HOME}" STREQUAL "")
  find_program(DOPPIO_NVCC nvcc PATHS "$ENV{CUDA_HOME}/bin" NO_DEFAULT_PATH)
endif()
find_program(DOPPIO_NVCC nvcc PATHS ENV PATH "${DOPPIO_CUDA_FALLBACK}/bin" NO_DEFAULT_PATH)

set(cuda_roots $ENV{CUDA_HOME} "${DOPPIO_CUDA_FALLBACK}")
if(DOPPIO_NVCC)
  cmake_path(GET DOPPIO_NVCC PARENT_PATH cuda_programs)
  cmake_path(GET cuda_programs PARENT_PATH cuda_root)
  list(PREPEND cuda_roots "${cuda_root}")
endif()

# All of one toolkit is searched before the next, so that CUDA 12's libraries never get CUDA 13's headers.
set(DOPPIO_CUDA_ROOTS "")
foreach(root IN LISTS cuda_roots)
  list(APPEND DOPPIO_CUDA_ROOTS "${root}" "${root}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux")
endforeach()

doppio_find_library(cublasLt cublasLt.h NEEDED_BY USE_CUDA HINTS ${DOPPIO_CUDA_ROOTS})
if(USE_CUDNN)
  doppio_find_library(cudnn cudnn.h NEEDED_BY USE_CUDNN HINTS ${DOPPIO_CUDA_ROOTS})
endif()

function(doppio_choose_cuda_architectures result)
  execute_process(COMMAND "${DOPPIO_NVCC}" --list-gpu-code OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "[0-9]+" buildable "${listing}")
  list(TRANSFORM buildable REPLACE "^([0-9]+)([0-9])$" "\\1.\\2")
  list(REMOVE_DUPLICATES buildable)

  set(detected "")
  if(TORCH_CUDA_ARCH_LIST MATCHES "Auto")
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
      OUTPUT_VARIABLE listing RESULT_VARIABLE status ERROR_QUIET)
    if(status EQUAL 0)
      string(REGEX MATCHALL "[0-9]+\\.[0-9]" detected "${listing}")
    else()
      message(STATUS "TORCH_CUDA_ARCH_LIST is Auto, but nvidia-smi shows no GPU: building for the common ones")
    endif()
  endif()

  doppio_resolve_cuda_architectures(architectures "${TORCH_CUDA_ARCH_LIST}" "${buildable}" "${detected}")
  list(JOIN architectures " " architectures)
  set(${result} "${architectures}" PARENT_SCOPE)
endfunction()

# Sets `result` to why nvcc cannot be used, or to nothing. Any other failure of it is an error.
function(doppio_try_nvcc result options)
  set(${result} "" PARENT_SCOPE)
  if(NOT DOPPIO_NVCC)
    set(${result} "nvcc is not in $CUDA_HOME/bin, PATH or ${DOPPIO_CUDA_FALLBACK}/bin" PARENT_SCOPE)
    return()
  endif()
  execute_process(COMMAND "${DOPPIO_NVCC}" ${options} -x cu -E /dev/null
    RESULT_VARIABLE status OUTPUT_QUIET ERROR_VARIABLE complaint)
  if(complaint MATCHES "unsupported (GNU|clang) version")
    set(${result} "${DOPPIO_NVCC} refuses the host compiler, which CUDAHOSTCXX chooses" PARENT_SCOPE)
  elseif(NOT status EQUAL 0)
    message(FATAL_ERROR "${DOPPIO_NVCC} failed: ${status}\n${complaint}")
  endif()
endfunction()

separate_arguments(DOPPIO_NVCC_OPTIONS UNIX_COMMAND "$ENV{CUDAFLAGS} ${CMAKE_CUDA_FLAGS}")
if(CMAKE_CUDA_HOST_COMPILER)
  list(PREPEND DOPPIO_NVCC_OPTIONS -ccbin "${CMAKE_CUDA_HOST_COMPILER}")
endif()
doppio_try_nvcc(nvcc_problem "${DOPPIO_NVCC_OPTIONS}")

if(nvcc_problem)
  doppio_check_ptx(ptx_problem "${PROJECT_SOURCE_DIR}/kernels/cuda")
  if(ptx_problem)
    message(FATAL_ERROR "USE_CUDA needs nvcc, or the PTX of a tarball from scripts/dist --ptx. "
      "But ${nvcc_problem}, and ${ptx_problem}")
  endif()
  set(DOPPIO_CUDA_USES_PTX ON)
  set(DOPPIO_CUDA_ARCHS ${DOPPIO_PTX_ARCHITECTURE}+PTX)
  message(WARNING "CUDA: ${nvcc_problem}. So TORCH_CUDA_ARCH_LIST is ignored, and the build uses the bundled PTX, "
    "which the driver compiles for compute capability ${DOPPIO_PTX_ARCHITECTURE} and later")
else()
  find_program(DOPPIO_BIN2C bin2c HINTS ${DOPPIO_CUDA_ROOTS} PATH_SUFFIXES bin REQUIRED)
  doppio_choose_cuda_architectures(DOPPIO_CUDA_ARCHS)
  string(REPLACE " " ";" cuda_architectures "${DOPPIO_CUDA_ARCHS}")
  doppio_cuda_gencode(cuda_targets "${cuda_architectures}")
  list(PREPEND DOPPIO_NVCC_OPTIONS ${cuda_targets})
  message(STATUS "CUDA: ${DOPPIO_NVCC}, for ${DOPPIO_CUDA_ARCHS}")
endif()
