find_package(Boost 1.74 CONFIG REQUIRED)
find_package(ZLIB REQUIRED)

set(layouts src/serve/module.h include/doppio/language.hpp include/doppio/model.hpp)
list(TRANSFORM layouts PREPEND "${PROJECT_SOURCE_DIR}/")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${layouts})
set(identity "")
foreach(header IN LISTS layouts)
  file(SHA256 "${header}" hash)
  string(SHA256 identity "${identity} ${hash}")
endforeach()
string(SUBSTRING "${identity}" 0 12 identity)
set(build_id "DOPPIO_SERVER_BUILD_ID=\"${PROJECT_VERSION}-${identity}\"")

# The command loads it on demand, as <libdir>/doppio/server.so. It is no part of the library.
if(BUILD_SHARED_LIBS)
  add_library(doppio_server MODULE)
  set_target_properties(doppio_server PROPERTIES
    PREFIX ""
    OUTPUT_NAME server
    CXX_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/doppio")
  install(TARGETS doppio_server LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}/doppio")
  add_dependencies(doppio_cli doppio_server)
  target_link_libraries(doppio_commands PUBLIC ${CMAKE_DL_LIBS})
else()
  add_library(doppio_server STATIC)
  target_link_libraries(doppio_commands PUBLIC doppio_server)
endif()

# Apart, so that its test and its fuzzer need no server.
doppio_component(form SOURCES http/form.cc LINKS Boost::headers fmt::fmt)
set_target_properties(doppio_form PROPERTIES CXX_VISIBILITY_PRESET hidden)

# These only translate requests and results, and compile much faster when optimised for size.
doppio_component(protocols
  SOURCES
    anthropic/message_writer.cc
    anthropic/messages.cc
    anthropic/models.cc
    llama_cpp/tokens.cc
    models/card.cc
    models/folder.cc
    models/models.cc
    models/served_model.cc
    ollama/chat.cc
    ollama/embed.cc
    ollama/generate.cc
    ollama/line_writer.cc
    ollama/models.cc
    ollama/options.cc
    openai/audio.cc
    openai/chat.cc
    openai/choices.cc
    openai/completions.cc
    openai/embeddings.cc
    openai/models.cc
    openai/parameters.cc
    openai/response_writer.cc
    openai/responses.cc
    openai/scores.cc
    openai/speech.cc
    tasks/blocks.cc
    tasks/chat.cc
    tasks/embedding.cc
    tasks/job.cc
    tasks/sampling.cc
    tasks/text_task.cc
    tasks/texts.cc
    tasks/token_scores.cc
  LINKS doppio)
doppio_use_headers(doppio_protocols doppio_formats)
set_target_properties(doppio_protocols PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_compile_options(doppio_protocols PRIVATE $<$<CONFIG:Release>:-Os>)

target_sources(doppio_server PRIVATE
  call.cc
  field.cc
  http/access.cc
  http/compression.cc
  http/connection.cc
  http/http.cc
  http/listener.cc
  http/messages.cc
  http/queue.cc
  inference/batcher.cc
  inference/inference.cc
  inference/joiner.cc
  inference/tensors.cc
  metrics.cc
  module.cc
  routes.cc)
add_subdirectory(page)
target_link_libraries(doppio_server PRIVATE
  doppio doppio_form doppio_protocols doppio_private fmt::fmt Boost::headers ZLIB::ZLIB Threads::Threads)
doppio_use_headers(doppio_server doppio_formats)
doppio_expose_headers(doppio_server PRIVATE)
doppio_join_sources(doppio_server)
set_source_files_properties(module.cc PROPERTIES COMPILE_DEFINITIONS "${build_id}")

set_source_files_properties(../cli/commands/serve.cc TARGET_DIRECTORY doppio_commands PROPERTIES
  INCLUDE_DIRECTORIES "${PROJECT_BINARY_DIR}/headers/doppio_server"
  COMPILE_DEFINITIONS "DOPPIO_USE_SERVER=1;DOPPIO_SERVER_IS_LINKED=$<NOT:$<BOOL:${BUILD_SHARED_LIBS}>>;${build_id}")
