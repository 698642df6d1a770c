# Every switch is declared here, once. The summary and `doppio info` read this table.

set(DOPPIO_USE_FLAGS "")

macro(doppio_switch use_flag option default description)
  option(${option} "${description}" ${default})
  list(APPEND DOPPIO_USE_FLAGS ${use_flag})
  set(DOPPIO_OPTION_${use_flag} ${option})
endmacro()

doppio_switch(cuda USE_CUDA OFF "The CUDA back end")
doppio_switch(nnpack USE_NNPACK ON "Winograd convolution kernels")
doppio_switch(openmp USE_OPENMP OFF "OpenMP threads instead of pthreadpool's")
doppio_switch(test BUILD_TESTING OFF "The tests that need no network")

option(BUILD_SHARED_LIBS "Build shared libraries" ON)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND NOT CMAKE_CXX_FLAGS MATCHES "(^| )-O")
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

function(doppio_print_switches)
  set(summary "")
  foreach(flag IN LISTS DOPPIO_USE_FLAGS)
    if(${DOPPIO_OPTION_${flag}})
      string(APPEND summary " ${flag}")
    else()
      string(APPEND summary " -${flag}")
    endif()
  endforeach()
  message(STATUS "doppio ${PROJECT_VERSION}:${summary}")
endfunction()
