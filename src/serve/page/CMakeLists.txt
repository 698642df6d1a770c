# Each file becomes a row of page.cc's table.
set(rows "")
foreach(name index.html style.css chat.js client.js elements.js markdown.js reply.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name})
  file(READ ${name} contents)
  string(APPEND rows "{\"${name}\", R\"page(${contents})page\"},\n")
endforeach()
file(CONFIGURE OUTPUT page_files.inc CONTENT "@rows@" @ONLY)

target_sources(doppio_server PRIVATE page.cc)
target_include_directories(doppio_server PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
