# Emscripten cannot link the system's libraries. Those that are headers alone come from the system, three are compiled
# from their unpacked sources, and glog, cpuinfo, sleef and pthreadpool are done without.

set(DOPPIO_WASM_SOURCES "" CACHE PATH "The folder that holds the sources of fmt, PCRE2 and protobuf")
set(DOPPIO_ONNX_PROTO_DIR /usr/include/onnx CACHE PATH "The folder that holds onnx-ml.proto and onnx-data.proto")

add_compile_options(-msimd128 -fwasm-exceptions)
add_link_options(-msimd128 -fwasm-exceptions)

function(doppio_find_source result pattern)
  file(GLOB found "${DOPPIO_WASM_SOURCES}/${pattern}")
  list(LENGTH found count)
  if(NOT count EQUAL 1)
    message(FATAL_ERROR "DOPPIO_WASM_SOURCES must hold one ${pattern}, but holds ${count}; scripts/build-wasm fills it")
  endif()
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

# Its headers are linked into a folder of their own, because /usr/include holds another C library's.
function(doppio_borrow_headers target name)
  find_path(${name}_HOST_DIR ${name} PATHS /usr/include /usr/local/include PATH_SUFFIXES eigen3
    NO_CMAKE_FIND_ROOT_PATH REQUIRED)
  set(folder "${PROJECT_BINARY_DIR}/borrowed")
  file(MAKE_DIRECTORY "${folder}")
  foreach(entry IN ITEMS ${name} ${ARGN})
    file(CREATE_LINK "${${name}_HOST_DIR}/${entry}" "${folder}/${entry}" SYMBOLIC)
  endforeach()
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE "${folder}")
endfunction()

function(doppio_wasm_library name alias include_dir)
  add_library(${name} STATIC ${ARGN})
  add_library(${alias} ALIAS ${name})
  target_include_directories(${name} SYSTEM PUBLIC "${include_dir}")
  target_compile_options(${name} PRIVATE -w -Os)
endfunction()

doppio_borrow_headers(Eigen3::Eigen Eigen unsupported)
doppio_borrow_headers(nlohmann_json::nlohmann_json nlohmann)
doppio_borrow_headers(system::hwy hwy)
doppio_borrow_headers(system::xxhash xxhash.h)
target_compile_definitions(system::xxhash INTERFACE XXH_INLINE_ALL)

foreach(absent glog::glog system::cpuinfo system::pthreadpool system::sleef Threads::Threads)
  add_library(${absent} INTERFACE IMPORTED)
endforeach()
# The loops for OpenMP, compiled without it, run on the one thread that there is.
target_compile_definitions(system::pthreadpool INTERFACE DOPPIO_USE_OPENMP=1)
target_compile_options(system::pthreadpool INTERFACE -Wno-unknown-pragmas -Wno-unused-private-field)

doppio_find_source(fmt_source "fmt*/src/format.cc")
cmake_path(GET fmt_source PARENT_PATH fmt_folder)
doppio_wasm_library(wasm_fmt fmt::fmt "${fmt_folder}/../include" "${fmt_source}")

doppio_find_source(pcre2 "pcre2*/src")
set(pcre2_generated "${PROJECT_BINARY_DIR}/pcre2")
configure_file("${pcre2}/config.h.generic" "${pcre2_generated}/config.h" COPYONLY)
configure_file("${pcre2}/pcre2.h.generic" "${pcre2_generated}/pcre2.h" COPYONLY)
configure_file("${pcre2}/pcre2_chartables.c.dist" "${pcre2_generated}/chartables.c" COPYONLY)
set(pcre2_files auto_possess compile context dfa_match error extuni find_bracket match_data newline ord2utf
  string_utils study tables ucd valid_utf xclass)
list(TRANSFORM pcre2_files REPLACE ".+" "${pcre2}/pcre2_\\0.c")
doppio_wasm_library(wasm_pcre2 system::pcre2-8 "${pcre2_generated}" "${pcre2_generated}/chartables.c" ${pcre2_files})
target_include_directories(wasm_pcre2 PRIVATE "${pcre2}")
target_compile_definitions(wasm_pcre2 PRIVATE HAVE_CONFIG_H PCRE2_CODE_UNIT_WIDTH=8 SUPPORT_UNICODE)

# The part of protobuf's lite runtime that ONNX's messages use. Versions after 21 would need abseil too.
doppio_find_source(protobuf "protobuf*/src/google/protobuf")
set(protobuf_files arena arenastring extension_set generated_enum_util generated_message_util implicit_weak_message
  io/coded_stream io/zero_copy_stream io/zero_copy_stream_impl io/zero_copy_stream_impl_lite message_lite
  parse_context repeated_field repeated_ptr_field stubs/common stubs/int128 stubs/status stubs/stringpiece
  stubs/stringprintf stubs/structurally_valid stubs/strutil wire_format_lite)
list(TRANSFORM protobuf_files REPLACE ".+" "${protobuf}/\\0.cc")
doppio_wasm_library(wasm_protobuf protobuf::libprotobuf "${protobuf}/../.." ${protobuf_files})

find_program(DOPPIO_PROTOC protoc REQUIRED)
set(onnx_generated "${PROJECT_BINARY_DIR}/messages")
file(CONFIGURE OUTPUT "${onnx_generated}/onnx/onnx_pb.h" CONTENT "#include <onnx/onnx-ml.pb.h>\n")
set(protos "${DOPPIO_ONNX_PROTO_DIR}/onnx-ml.proto" "${DOPPIO_ONNX_PROTO_DIR}/onnx-data.proto")
set(messages "${onnx_generated}/onnx/onnx-ml.pb.cc" "${onnx_generated}/onnx/onnx-data.pb.cc")
cmake_path(GET DOPPIO_ONNX_PROTO_DIR PARENT_PATH proto_root)
add_custom_command(OUTPUT ${messages} DEPENDS ${protos} VERBATIM
  COMMAND "${DOPPIO_PROTOC}" "--proto_path=${proto_root}" "--cpp_out=lite:${onnx_generated}" ${protos})
doppio_wasm_library(wasm_onnx ONNX::onnx_proto "${onnx_generated}" ${messages})
target_link_libraries(wasm_onnx PUBLIC wasm_protobuf)
