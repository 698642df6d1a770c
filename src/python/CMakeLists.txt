# The package `doppio`, with an extension for each interpreter. lib/python in the build tree can be imported from.

if(SKBUILD)
  set(DOPPIO_PYTHONS "${Python_EXECUTABLE}")
else()
  set(DOPPIO_PYTHONS python3 CACHE STRING "The interpreters to build the Python module for")
endif()

# Only its headers are wanted: its own search for Python would find one interpreter.
set(PYBIND11_NOPYTHON ON)
find_package(pybind11 2.10 CONFIG)
if(NOT pybind11_FOUND)
  message(FATAL_ERROR "USE_NUMPY needs pybind11 2.10 or later, which was not found")
endif()

set(package "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/python/doppio")
file(GLOB_RECURSE python_files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/doppio"
  doppio/*.py doppio/*.pyi doppio/py.typed)
foreach(name IN LISTS python_files)
  cmake_path(GET name PARENT_PATH folder)
  file(MAKE_DIRECTORY "${package}/${folder}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/doppio/${name}" "${package}/${name}" SYMBOLIC)
endforeach()

# The package `onnxruntime`, with the record by which pip and programs find its version. onnxruntime-genai looks
# for the C library inside it.
function(doppio_install_stand_in site_packages)
  set(source "${PROJECT_SOURCE_DIR}/src/onnxruntime/python")
  file(STRINGS "${source}/pyproject.toml" facts REGEX "^(version|description) = ")
  list(TRANSFORM facts REPLACE "^[a-z]+ = \"(.*)\"$" "\\1")
  list(POP_FRONT facts version summary)
  string(MD5 staging "${site_packages}")
  set(staging "${CMAKE_CURRENT_BINARY_DIR}/${staging}")
  file(CONFIGURE OUTPUT "${staging}/METADATA"
    CONTENT "Metadata-Version: 2.1\nName: onnxruntime\nVersion: ${version}\nSummary: ${summary}\n")
  cmake_path(ABSOLUTE_PATH site_packages BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}" OUTPUT_VARIABLE full)
  file(RELATIVE_PATH library "${full}/onnxruntime/capi" "${CMAKE_INSTALL_FULL_LIBDIR}/libonnxruntime.so.1")
  file(CREATE_LINK "${library}" "${staging}/libonnxruntime.so.1" SYMBOLIC)
  doppio_find_libraries_from(doppio_onnxruntime "${full}/onnxruntime/capi") # $ORIGIN is the link's folder.

  install(FILES "${source}/onnxruntime/__init__.py" DESTINATION "${site_packages}/onnxruntime")
  install(FILES "${staging}/libonnxruntime.so.1" DESTINATION "${site_packages}/onnxruntime/capi")
  install(FILES "${staging}/METADATA" DESTINATION "${site_packages}/onnxruntime-${version}.dist-info")
endfunction()

function(doppio_python_extension interpreter)
  execute_process(COMMAND "${interpreter}" "${CMAKE_CURRENT_SOURCE_DIR}/describe_python.py" "${CMAKE_INSTALL_PREFIX}"
    OUTPUT_VARIABLE facts OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "USE_NUMPY needs Python 3.11 or later with its headers, but ${interpreter} failed: ${status}")
  endif()
  list(POP_FRONT facts abi suffix headers site_packages)

  set(target doppio_python_${abi})
  add_library(${target} MODULE arrays.cc composition.cc language.cc media.cc module.cc state.cc tasks.cc
    tensor.cc training.cc transcription.cc voice.cc)
  doppio_join_sources(${target})
  add_dependencies(doppio_python ${target})
  target_compile_definitions(${target} PRIVATE DOPPIO_VERSION="${PROJECT_VERSION}")
  target_include_directories(${target} SYSTEM PRIVATE "${headers}")
  target_link_libraries(${target} PRIVATE doppio pybind11::pybind11_headers)
  set_target_properties(${target} PROPERTIES
    PREFIX ""
    OUTPUT_NAME _native
    SUFFIX ${suffix}
    CXX_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY "${package}")

  set(destination "${site_packages}/doppio")
  if(SKBUILD)
    set(destination doppio)
    set_property(TARGET ${target} PROPERTY INSTALL_RPATH "$ORIGIN/lib")
  else()
    doppio_find_libraries_from(${target} "${CMAKE_INSTALL_PREFIX}/${destination}")
  endif()
  install(TARGETS ${target} DESTINATION "${destination}" COMPONENT python)
  install(DIRECTORY doppio/ DESTINATION "${destination}" COMPONENT python PATTERN __pycache__ EXCLUDE)
  if(USE_ONNXRUNTIME_API AND NOT SKBUILD)
    doppio_install_stand_in("${site_packages}")
  endif()
endfunction()

add_custom_target(doppio_python)
foreach(interpreter IN LISTS DOPPIO_PYTHONS)
  doppio_python_extension("${interpreter}")
endforeach()

# A wheel carries the library and its modules. It can hold no link, so the library has one name.
if(SKBUILD AND BUILD_SHARED_LIBS)
  set_property(TARGET doppio PROPERTY VERSION ${DOPPIO_SOVERSION})
  install(TARGETS doppio LIBRARY DESTINATION doppio/lib COMPONENT python NAMELINK_SKIP)
  install(TARGETS doppio_private DESTINATION doppio/lib COMPONENT python)
  get_property(modules GLOBAL PROPERTY DOPPIO_MODULES)
  foreach(module IN LISTS modules)
    install(TARGETS doppio_module_${module} DESTINATION doppio/lib/doppio COMPONENT python)
  endforeach()
endif()
