doppio_component(hub
  SOURCES
    cache.cc
    choice.cc
    companions.cc
    listing.cc
    local.cc
    name.cc
    needed_files.cc
    pipeline.cc
    pull.cc
    resolve.cc
    variables.cc
  USES engine formats)

if(USE_CURL)
  doppio_find_library(curl curl/header.h NEEDED_BY USE_CURL)
  doppio_find_library(crypto openssl/evp.h NEEDED_BY USE_CURL)
  doppio_module(curl NOT_A_BACKEND
    SOURCES curl/http.cc curl/module.cc curl/partial_blob.cc
    LINKS system::curl system::crypto)
  doppio_join_sources(doppio_module_curl)
endif()
