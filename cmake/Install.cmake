# What `cmake --install` installs, and where.

include(CMakePackageConfigHelpers)

set(DOPPIO_INSTALL_BASHDIR "${CMAKE_INSTALL_DATADIR}/bash-completion/completions"
  CACHE STRING "Where bash looks for completions")
set(DOPPIO_INSTALL_ZSHDIR "${CMAKE_INSTALL_DATADIR}/zsh/site-functions"
  CACHE STRING "Where zsh looks for completions")

set(record_dir "${CMAKE_INSTALL_LIBDIR}/doppio")
set(examples_dir "${CMAKE_INSTALL_DATADIR}/doppio/examples")
install(FILES LICENSE TYPE DOC)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/doppio")
set(staging "${PROJECT_BINARY_DIR}/package")

# ---- The libraries and the command ----

get_property(modules GLOBAL PROPERTY DOPPIO_MODULES)
list(TRANSFORM modules PREPEND doppio_module_)
install(TARGETS doppio doppio_private doppio_cli)
foreach(module IN LISTS modules)
  install(TARGETS ${module}
    LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}/doppio"
    ARCHIVE DESTINATION "${CMAKE_INSTALL_LIBDIR}")
endforeach()
install(DIRECTORY include/doppio TYPE INCLUDE)

doppio_find_libraries_from(doppio_cli "${CMAKE_INSTALL_FULL_BINDIR}")
doppio_find_libraries_from(doppio "${CMAKE_INSTALL_FULL_LIBDIR}")

# ---- doppio.pc and the CMake package ----

set(archives "")
set(link_flags "")
if(NOT BUILD_SHARED_LIBS)
  include(LinkClosure)
  doppio_link_closure(doppio archives link_flags)
endif()

set(pc_libraries -ldoppio)
foreach(archive IN LISTS archives)
  list(APPEND pc_libraries -l${archive})
endforeach()
list(APPEND pc_libraries ${link_flags})
list(JOIN pc_libraries " " pc_libraries)

set(pc_libdir "\${prefix}")
set(pc_includedir "\${prefix}")
cmake_path(APPEND pc_libdir "${CMAKE_INSTALL_LIBDIR}")
cmake_path(APPEND pc_includedir "${CMAKE_INSTALL_INCLUDEDIR}")
doppio_list_switches(use_flags)

# The prefix is filled in while installing, because `cmake --install --prefix` can change it.
set(pc_prefix "@pc_prefix@")
file(READ cmake/doppio.pc.in pc_text)
string(CONFIGURE "${pc_text}" pc_text @ONLY)
file(GENERATE OUTPUT "${staging}/doppio.pc.in" CONTENT "${pc_text}")
install(CODE "
  cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX NORMALIZE OUTPUT_VARIABLE pc_prefix)
  string(REPLACE \" \" \"\\\\ \" pc_prefix \"\${pc_prefix}\")
  configure_file(\"${staging}/doppio.pc.in\" \"${staging}/doppio.pc\" @ONLY)")
install(FILES "${staging}/doppio.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

configure_package_config_file(cmake/doppioConfig.cmake.in "${staging}/doppioConfig.cmake.in"
  INSTALL_DESTINATION "${package_dir}"
  PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR
  NO_SET_AND_CHECK_MACRO NO_CHECK_REQUIRED_COMPONENTS_MACRO)
file(GENERATE OUTPUT "${staging}/doppioConfig.cmake" INPUT "${staging}/doppioConfig.cmake.in")
write_basic_package_version_file("${staging}/doppioConfigVersion.cmake" COMPATIBILITY SameMajorVersion)
install(FILES "${staging}/doppioConfig.cmake" "${staging}/doppioConfigVersion.cmake"
  DESTINATION "${package_dir}")

# ---- The record of this build, the manuals and the examples ----

string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
string(STRIP "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}" compile_flags)
# A flag such as -ffile-prefix-map names the folder that the build ran in.
string(REGEX REPLACE " *-f[a-z]+-prefix-map=[^ ]*" "" compile_flags "${compile_flags}")
configure_file(cmake/build-config.in "${staging}/build-config" @ONLY)
install(FILES "${staging}/build-config" DESTINATION "${record_dir}")

if(TARGET doppio_manuals)
  set(manuals "${PROJECT_BINARY_DIR}/manuals")
  install(DIRECTORY "${manuals}/" DESTINATION "${CMAKE_INSTALL_MANDIR}/man1" FILES_MATCHING PATTERN "*.1")
  install(FILES "${manuals}/doppio.bash" DESTINATION "${DOPPIO_INSTALL_BASHDIR}" RENAME doppio)
  install(FILES "${manuals}/_doppio" DESTINATION "${DOPPIO_INSTALL_ZSHDIR}")
endif()
install(FILES README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(DIRECTORY examples/ DESTINATION "${examples_dir}" PATTERN __pycache__ EXCLUDE)
