doppio_component(parallel SOURCES ranks.cc staged_reduction.cc USES runtime)

if(USE_MPI)
  # The C interface is all that is used.
  find_package(MPI COMPONENTS C)
  if(NOT MPI_C_FOUND)
    message(FATAL_ERROR "USE_MPI needs an MPI, such as Open MPI or MPICH, and its mpicc, which were not found")
  endif()
  add_library(system::mpi INTERFACE IMPORTED GLOBAL)
  set_target_properties(system::mpi PROPERTIES
    INTERFACE_COMPILE_DEFINITIONS "MPICH_SKIP_MPICXX;OMPI_SKIP_MPICXX"
    INTERFACE_INCLUDE_DIRECTORIES "${MPI_C_INCLUDE_DIRS}"
    INTERFACE_LINK_LIBRARIES "${MPI_C_LIBRARIES}")
  doppio_module(mpi NOT_A_BACKEND SOURCES mpi.cc LINKS system::mpi)
endif()

if(USE_NCCL)
  doppio_find_library(nccl nccl.h NEEDED_BY USE_NCCL HINTS $ENV{NCCL_ROOT} ${DOPPIO_CUDA_ROOTS})
  doppio_module(nccl NOT_A_BACKEND SOURCES nccl.cc LINKS system::nccl)
  # nccl.h includes the toolkit's headers.
  target_include_directories(doppio_module_nccl SYSTEM PRIVATE "${cublasLt_INCLUDE_DIR}")
endif()
