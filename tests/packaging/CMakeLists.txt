function(doppio_packaging_test name script)
  add_test(NAME Packaging.${name}
    COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/${script}" ${ARGN}
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
endfunction()

doppio_packaging_test(OverlayHasTheSwitchesAndVersionOfTheBuild overlay_test.sh ${PROJECT_VERSION} ${DOPPIO_SOVERSION})
doppio_packaging_test(FoldersDependAsDocumented ../cmake/folders_test.sh)
doppio_packaging_test(PatchesApply patches_test.sh)

if(BUILD_SHARED_LIBS)
  doppio_list_switches(switches)
  doppio_packaging_test(LibraryExportsTheListedSymbols symbols_test.sh "${CMAKE_NM}" $<TARGET_FILE:doppio>)
  doppio_packaging_test(LibraryIsLinkedOnlyIfItsFlagIsOn linkage_test.sh
    "${CMAKE_READELF}" "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}" "${switches}")
endif()

if(USE_NUMPY)
  foreach(interpreter IN LISTS DOPPIO_PYTHONS)
    cmake_path(GET interpreter FILENAME name)
    set(test Packaging.ModuleRunsIn_${name})
    add_test(NAME ${test} COMMAND "${interpreter}" -B "${PROJECT_SOURCE_DIR}/tests/python/small_model.py")
    set_tests_properties(${test} PROPERTIES
      ENVIRONMENT "PYTHONPATH=${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/python"
      SKIP_REGULAR_EXPRESSION "No module named 'numpy'")
  endforeach()
endif()
