# A test for each folder of cases. ./make writes them.
add_executable(expected_check check.cc)
doppio_use_headers(expected_check doppio_formats)
target_link_libraries(expected_check PRIVATE doppio_private)

set(flags_on "")
foreach(flag IN LISTS DOPPIO_USE_FLAGS)
  if(${DOPPIO_OPTION_${flag}})
    list(APPEND flags_on ${flag})
  endif()
endforeach()
list(JOIN flags_on "," flags_on)
list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)

file(GLOB cases CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/cases" cases/*)
foreach(case IN LISTS cases)
  add_test(NAME expected_${case}
    COMMAND expected_check $<TARGET_FILE:doppio_cli> "${flags_on}"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/cases/${case}")
  set_tests_properties(expected_${case} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT "DOPPIO_EMULATOR=${emulator}")
endforeach()
