# What a program that links the static libdoppio must link too.

# Sets `archives_result` to the names of our other archives, and `flags_result` to the system's libraries.
function(doppio_link_closure root archives_result flags_result)
  set(archives "")
  set(flags "")
  set(seen ${root})
  get_property(pending TARGET ${root} PROPERTY LINK_LIBRARIES)

  while(pending)
    list(POP_FRONT pending item)
    string(REGEX REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1" item "${item}")
    if(item IN_LIST seen OR item MATCHES "^(\\$<|::@)")
      continue()
    endif()
    list(APPEND seen ${item})
    if(NOT TARGET ${item})
      string(REGEX REPLACE "^([^-/].*)" "-l\\1" item "${item}")
      list(APPEND flags ${item})
      continue()
    endif()

    get_target_property(type ${item} TYPE)
    get_target_property(is_imported ${item} IMPORTED)
    if(is_imported AND NOT type STREQUAL "INTERFACE_LIBRARY")
      get_target_property(location ${item} LOCATION)
      # pkg-config would put its sysroot before a whole path, and a system folder needs no naming.
      cmake_path(GET location PARENT_PATH folder)
      cmake_path(GET location FILENAME file)
      if(NOT folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
        list(APPEND flags "-L${folder}")
      endif()
      list(APPEND flags "-l:${file}")
    elseif(type STREQUAL "STATIC_LIBRARY")
      list(APPEND archives "$<TARGET_FILE_BASE_NAME:${item}>")
    endif()
    get_property(used TARGET ${item} PROPERTY LINK_LIBRARIES)
    get_property(passed_on TARGET ${item} PROPERTY INTERFACE_LINK_LIBRARIES)
    list(APPEND pending ${used} ${passed_on})
  endwhile()

  # A C program does not bring the C++ runtime.
  set(runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
  list(REMOVE_ITEM runtime ${CMAKE_C_IMPLICIT_LINK_LIBRARIES})
  list(TRANSFORM runtime PREPEND -l)

  # The core and the modules call each other, and a linker reads each archive once.
  set(${archives_result} ${archives} ${archives} PARENT_SCOPE)
  set(${flags_result} ${flags} ${runtime} PARENT_SCOPE)
endfunction()
