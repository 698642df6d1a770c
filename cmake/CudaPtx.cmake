# The PTX that a release carries for builds without nvcc: <kernels>/ptx/<name>.ptx for each <name>.cu. Its first
# line has the hash of the sources. As a script, this file writes it:
#
#   cmake -DNVCC=nvcc -DKERNELS=kernels/cuda -P cmake/CudaPtx.cmake

set(DOPPIO_PTX_ARCHITECTURE 8.0)

function(_doppio_ptx_stamp result kernels)
  file(GLOB sources RELATIVE "${kernels}" "${kernels}/*.cu" "${kernels}/*.cuh" "${kernels}/*.h")
  set(identity "")
  foreach(source IN LISTS sources)
    file(SHA256 "${kernels}/${source}" hash)
    string(APPEND identity "${source} ${hash}\n")
  endforeach()
  string(SHA256 identity "${identity}")
  set(${result} "// doppio sources ${identity}\n" PARENT_SCOPE)
endfunction()

# Sets `result` to the .cu files' names, without that ending.
function(doppio_list_cuda_kernels result kernels)
  file(GLOB names RELATIVE "${kernels}" "${kernels}/*.cu")
  list(TRANSFORM names REPLACE "\\.cu$" "")
  set(${result} ${names} PARENT_SCOPE)
endfunction()

function(doppio_write_ptx kernels nvcc)
  _doppio_ptx_stamp(stamp "${kernels}")
  doppio_list_cuda_kernels(names "${kernels}")
  string(REPLACE "." "" code ${DOPPIO_PTX_ARCHITECTURE})
  file(MAKE_DIRECTORY "${kernels}/ptx")
  foreach(name IN LISTS names)
    execute_process(COMMAND "${nvcc}" -ptx -std=c++17 -arch=compute_${code} ${name}.cu -o ptx/${name}.ptx
      WORKING_DIRECTORY "${kernels}" COMMAND_ERROR_IS_FATAL ANY)
    file(READ "${kernels}/ptx/${name}.ptx" ptx)
    file(WRITE "${kernels}/ptx/${name}.ptx" "${stamp}${ptx}")
  endforeach()
endfunction()

# Sets `result` to what is wrong with the PTX, or to nothing.
function(doppio_check_ptx result kernels)
  _doppio_ptx_stamp(stamp "${kernels}")
  doppio_list_cuda_kernels(names "${kernels}")
  foreach(name IN LISTS names)
    set(file "${kernels}/ptx/${name}.ptx")
    if(NOT EXISTS "${file}")
      set(${result} "${file} is missing" PARENT_SCOPE)
      return()
    endif()
    file(READ "${file}" ptx)
    string(FIND "${ptx}" ".entry " entry)
    string(FIND "${ptx}" "${stamp}" position)
    if(entry EQUAL -1)
      set(${result} "${file} is empty" PARENT_SCOPE)
      return()
    elseif(NOT position EQUAL 0)
      set(${result} "${file} is stale" PARENT_SCOPE)
      return()
    endif()
  endforeach()
  set(${result} "" PARENT_SCOPE)
endfunction()

# Writes a C file that defines the string doppio_<name>_image. An unchanged one keeps its date.
function(doppio_embed_ptx kernels name target)
  file(READ "${kernels}/ptx/${name}.ptx" ptx)
  string(REPLACE "\\" "\\\\" ptx "${ptx}")
  string(REPLACE "\"" "\\\"" ptx "${ptx}")
  string(REPLACE "\n" "\\n" ptx "${ptx}")
  file(WRITE "${target}.new" "const char doppio_${name}_image[] = \"${ptx}\";\n")
  file(COPY_FILE "${target}.new" "${target}" ONLY_IF_DIFFERENT)
  file(REMOVE "${target}.new")
endfunction()

if(CMAKE_SCRIPT_MODE_FILE STREQUAL CMAKE_CURRENT_LIST_FILE)
  file(REAL_PATH "${KERNELS}" KERNELS)
  doppio_write_ptx("${KERNELS}" "${NVCC}")
endif()
