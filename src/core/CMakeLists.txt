doppio_component(core
  SOURCES
    allowance.cc
    build_hints.cc
    convert.cc
    dtype.cc
    encoding.cc
    error.cc
    file.cc
    file_ledger.cc
    file_watch.cc
    fork.cc
    grid.cc
    guarded_mapping.cc
    memory.cc
    pending_file.cc
    shape.cc
    tensor.cc
    threads.cc
    trace.cc
  LINKS glog::glog Threads::Threads)
target_link_libraries(doppio_core PUBLIC fmt::fmt)

# In a static build the final link is the host program's.
if(BUILD_SHARED_LIBS)
  target_sources(doppio_core PRIVATE fork_hooks.cc)
  set_source_files_properties(fork_hooks.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  cmake_language(DEFER DIRECTORY "${PROJECT_SOURCE_DIR}" CALL target_link_options doppio_private PUBLIC
    "LINKER:--wrap=__cxa_guard_acquire,--wrap=__cxa_guard_release,--wrap=__cxa_guard_abort,--wrap=dlopen")
endif()

if(USE_OPENMP)
  target_compile_definitions(doppio_core PRIVATE DOPPIO_USE_OPENMP=1)
  target_link_libraries(doppio_core PRIVATE OpenMP::OpenMP_CXX)
else()
  target_link_libraries(doppio_core PRIVATE system::pthreadpool)
endif()

file(GLOB shared_headers ../core/*.h ../graph/*.h ../runtime/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shared_headers})
set(identity "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
foreach(header IN LISTS shared_headers)
  file(SHA256 "${header}" hash)
  string(APPEND identity " ${hash}")
endforeach()
string(SHA256 identity "${identity}")
string(SUBSTRING "${identity}" 0 12 identity)
file(CONFIGURE OUTPUT generated/build_id.h CONTENT "#define DOPPIO_BUILD_ID \"@PROJECT_VERSION@-@identity@\"\n")
target_include_directories(doppio_core PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}/generated>")
