# Reads TORCH_CUDA_ARCH_LIST as PyTorch does. It needs no toolkit, so it is tested in script mode.

set(DOPPIO_CUDA_COMMON 5.0 6.0 7.0 7.5 8.0 8.6 8.9 9.0 10.0 12.0)
set(DOPPIO_CUDA_FAMILIES
  "Kepler=3.5" "Maxwell=5.0,5.2" "Maxwell+Tegra=5.3" "Pascal=6.0,6.1" "Volta=7.0" "Volta+Tegra=7.2"
  "Turing=7.5" "Ampere=8.0,8.6" "Ampere+Tegra=8.7" "Ada=8.9" "Hopper=9.0" "Blackwell=10.0,12.0")

# Sets `result` to those of `wanted` that are in `buildable`. A suffix stands on its number: "a" (this chip
# only) exists from 9.0, and "f" (this family only) from 10.0.
function(_doppio_keep_buildable result wanted buildable)
  set(kept "")
  foreach(architecture IN LISTS wanted)
    string(REGEX REPLACE "[af]$" "" number "${architecture}")
    if(NOT number IN_LIST buildable
       OR (architecture MATCHES "a$" AND number VERSION_LESS 9.0)
       OR (architecture MATCHES "f$" AND number VERSION_LESS 10.0))
      continue()
    endif()
    list(APPEND kept ${architecture})
  endforeach()
  set(${result} "${kept}" PARENT_SCOPE)
endfunction()

function(_doppio_refuse_architecture problem buildable)
  set(families "")
  foreach(family IN LISTS DOPPIO_CUDA_FAMILIES)
    string(REGEX REPLACE "[=,]" ";" members "${family}")
    list(POP_FRONT members name)
    _doppio_keep_buildable(members "${members}" "${buildable}")
    if(members)
      list(APPEND families ${name})
    endif()
  endforeach()
  list(JOIN buildable " " numbers)
  list(JOIN families " " families)
  message(FATAL_ERROR
    " TORCH_CUDA_ARCH_LIST: ${problem}.\n"
    " This CUDA toolkit can build: ${numbers}\n"
    " or by family: ${families}\n"
    " Any of them may end in +PTX. Common, All and Auto stand alone.")
endfunction()

# Sets `result` to the architectures that one number or family name stands for.
function(_doppio_read_architecture result word buildable)
  set(wanted "")
  if(word MATCHES "^[0-9]+\\.[0-9][af]?$")
    set(wanted ${word})
    set(problem "${word} cannot be built")
  endif()
  foreach(family IN LISTS DOPPIO_CUDA_FAMILIES)
    string(REGEX REPLACE "[=,]" ";" members "${family}")
    list(POP_FRONT members name)
    if(word STREQUAL name)
      set(wanted ${members})
      list(JOIN members " " members)
      set(problem "no member of ${word} (${members}) can be built")
    endif()
  endforeach()
  if(NOT wanted)
    set(problem "\"${word}\" is not an architecture")
  endif()

  _doppio_keep_buildable(kept "${wanted}" "${buildable}")
  if(NOT kept)
    if(wanted MATCHES "^([56]\\.|7\\.[02])")
      string(APPEND problem ": Maxwell, Pascal and Volta need CUDA 12")
    endif()
    _doppio_refuse_architecture("${problem}" "${buildable}")
  endif()
  set(${result} "${kept}" PARENT_SCOPE)
endfunction()

# doppio_resolve_cuda_architectures(<result> <request> <buildable> <detected>)
# Sets <result> to a sorted list such as "8.6;9.0+PTX". <buildable> is what the toolkit can build, and
# <detected> what the machine's GPUs are, both as lists of numbers.
function(doppio_resolve_cuda_architectures result request buildable detected)
  string(REGEX MATCHALL "[^ \t\n,;]+" words "${request}")
  list(SORT buildable COMPARE NATURAL)

  if("${words}" STREQUAL "Auto" AND detected)
    set(words ${detected})
  elseif("${words}" MATCHES "^(Auto|Common|All)?$")
    if("${words}" STREQUAL "All")
      set(words ${buildable})
    else()
      _doppio_keep_buildable(words "${DOPPIO_CUDA_COMMON}" "${buildable}")
    endif()
    string(APPEND words "+PTX")
  endif()

  set(architectures "")
  set(with_ptx "")
  foreach(word IN LISTS words)
    string(REGEX REPLACE "\\+PTX$" "" name "${word}")
    _doppio_read_architecture(members "${name}" "${buildable}")
    list(APPEND architectures ${members})
    if(NOT name STREQUAL word)
      list(APPEND with_ptx ${members})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES architectures)
  list(SORT architectures COMPARE NATURAL)

  set(resolved "")
  foreach(architecture IN LISTS architectures)
    if(architecture IN_LIST with_ptx)
      string(APPEND architecture "+PTX")
    endif()
    list(APPEND resolved ${architecture})
  endforeach()
  set(${result} "${resolved}" PARENT_SCOPE)
endfunction()

# Sets `result` to nvcc's options for a resolved list. Machine code for 9.0 runs on one chip anyway, so it gets
# that chip's own instructions.
function(doppio_cuda_gencode result architectures)
  set(options "")
  foreach(architecture IN LISTS architectures)
    string(REGEX REPLACE "\\.|\\+PTX$" "" code "${architecture}")
    string(REGEX REPLACE "^90$" 90a machine ${code})
    list(APPEND options "-gencode=arch=compute_${machine},code=sm_${machine}")
    if(architecture MATCHES "PTX$")
      list(APPEND options "-gencode=arch=compute_${code},code=compute_${code}")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES options)
  set(${result} "${options}" PARENT_SCOPE)
endfunction()
