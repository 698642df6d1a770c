# wasm/doppio.mjs and its runtime: the part of the C API that runs ONNX models.

set(module_count 0)
set(switch_rows "{}")
configure_file(../api/configuration.cc.in configuration.cc @ONLY)

set(api_sources custom_operators device_choice engine hub model modules options overrides run signature status tensor tensor_files)
list(TRANSFORM api_sources REPLACE ".+" "../api/\\0.cc")
add_executable(doppio_wasm "${CMAKE_CURRENT_BINARY_DIR}/configuration.cc" omissions.cc ${api_sources})
target_include_directories(doppio_wasm PRIVATE "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
doppio_use_headers(doppio_wasm doppio_engine doppio_hub doppio_cpu_backend)
target_link_libraries(doppio_wasm PRIVATE doppio_private)

# The module exports what doppio.mjs calls.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS doppio.mjs)
file(READ doppio.mjs script)
string(REGEX MATCHALL "runtime\\._[a-z_]+" exports "${script}")
list(TRANSFORM exports REPLACE "runtime\\." "")
list(REMOVE_DUPLICATES exports)
list(JOIN exports "," exports)

# doppio.mjs reads the .wasm file itself, so the code for the web serves Node too.
target_link_options(doppio_wasm PRIVATE --no-entry -sENVIRONMENT=web -sMODULARIZE -sEXPORT_ES6
  -sALLOW_MEMORY_GROWTH -sFORCE_FILESYSTEM -sWASM_BIGINT -sTOTAL_STACK=8MB
  -sEXPORTED_FUNCTIONS=${exports} -sEXPORTED_RUNTIME_METHODS=FS,UTF8ToString)
set_target_properties(doppio_wasm PROPERTIES
  OUTPUT_NAME doppio-runtime
  SUFFIX .mjs
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/wasm")
configure_file(doppio.mjs "${PROJECT_BINARY_DIR}/wasm/doppio.mjs" COPYONLY)
