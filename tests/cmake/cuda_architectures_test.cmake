# Run with cmake -P. With -DREQUEST=..., it resolves that list alone, so that its errors can be observed.
cmake_minimum_required(VERSION 3.22)
include("${CMAKE_CURRENT_LIST_DIR}/../../cmake/CudaArchitectures.cmake")

# What nvcc --list-gpu-code prints, in its order.
set(cuda_13 7.5 8.0 8.6 8.7 8.8 8.9 9.0 10.0 11.0 10.3 12.0 12.1)
set(cuda_11 3.5 3.7 5.0 5.2 5.3 6.0 6.1 6.2 7.0 7.2 7.5 8.0 8.6 8.7 8.9 9.0)

if(DEFINED REQUEST)
  doppio_resolve_cuda_architectures(ignored "${REQUEST}" "${cuda_13}" "")
  return()
endif()

function(expect toolkit request expected)
  doppio_resolve_cuda_architectures(resolved "${request}" "${${toolkit}}" "${ARGN}")
  list(JOIN resolved " " resolved)
  if(NOT resolved STREQUAL expected)
    message(SEND_ERROR "\"${request}\" on ${toolkit} gave \"${resolved}\", not \"${expected}\"")
  endif()
endfunction()

function(expect_refusal request reason)
  execute_process(COMMAND "${CMAKE_COMMAND}" "-DREQUEST=${request}" -P "${CMAKE_CURRENT_LIST_FILE}"
    RESULT_VARIABLE status ERROR_VARIABLE errors)
  if(status EQUAL 0 OR NOT errors MATCHES "${reason}.*can build: 7.5 8.0 .* 10.3 11.0 .*family: Turing Ampere")
    message(SEND_ERROR "\"${request}\" should be refused with \"${reason}\" and the choices, but gave: ${errors}")
  endif()
endfunction()

expect(cuda_13 "8.6" "8.6")
expect(cuda_13 " 12.0, 8.6;9.0a  7.5 " "7.5 8.6 9.0a 12.0")
expect(cuda_13 "8.6 8.6+PTX Ampere" "8.0 8.6+PTX")
expect(cuda_13 "10.0f" "10.0f")
expect(cuda_13 "Turing Ada Hopper+PTX Blackwell" "7.5 8.9 9.0+PTX 10.0 12.0")
expect(cuda_13 "Ampere+Tegra+PTX" "8.7+PTX")
expect(cuda_13 "Ampere+PTX" "8.0+PTX 8.6+PTX")
expect(cuda_11 "Kepler Maxwell Pascal Volta" "3.5 5.0 5.2 6.0 6.1 7.0")
expect(cuda_11 "Maxwell+Tegra Volta+Tegra" "5.3 7.2")
set(without_12 9.0 10.0)
expect(without_12 "Blackwell" "10.0")

expect(cuda_13 "" "7.5 8.0 8.6 8.9 9.0 10.0 12.0+PTX")
expect(cuda_13 "Common" "7.5 8.0 8.6 8.9 9.0 10.0 12.0+PTX")
expect(cuda_11 " " "5.0 6.0 7.0 7.5 8.0 8.6 8.9 9.0+PTX")
expect(cuda_13 "All" "7.5 8.0 8.6 8.7 8.8 8.9 9.0 10.0 10.3 11.0 12.0 12.1+PTX")
expect(cuda_13 "Auto" "8.6 9.0" 9.0 8.6 9.0)
expect(cuda_13 "Auto" "7.5 8.0 8.6 8.9 9.0 10.0 12.0+PTX")

expect_refusal("3.5 7.0" "3.5 cannot be built")
expect_refusal("6.1" "6.1 cannot be built: Maxwell, Pascal and Volta need CUDA 12")
expect_refusal("Volta" "need CUDA 12")
expect_refusal("8.6a" "8.6a cannot be built\\.")
expect_refusal("9.0f" "9.0f cannot be built")
expect_refusal("9.0 Maxwell" "no member of Maxwell")
expect_refusal("Amper" "\"Amper\" is not an architecture")
expect_refusal("86" "\"86\" is not an architecture")
expect_refusal("8.6+ptx" "\"8.6.ptx\" is not an architecture")
expect_refusal("All 8.6" "\"All\" is not an architecture")

doppio_cuda_gencode(options "8.6+PTX;9.0+PTX;9.0a;12.0")
set(expected
  -gencode=arch=compute_86,code=sm_86 -gencode=arch=compute_86,code=compute_86
  -gencode=arch=compute_90a,code=sm_90a -gencode=arch=compute_90,code=compute_90
  -gencode=arch=compute_120,code=sm_120)
if(NOT options STREQUAL expected)
  message(SEND_ERROR "nvcc's options are ${options}")
endif()
