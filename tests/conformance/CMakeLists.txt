set(DOPPIO_ONNX_TEST_DATA "/usr/share/libonnx-testdata/data" CACHE PATH "Debian 12's ONNX test data")
mark_as_advanced(DOPPIO_ONNX_TEST_DATA)

set(suites node pytorch-converted pytorch-operator simple)
list(TRANSFORM suites PREPEND "${DOPPIO_ONNX_TEST_DATA}/")
# Another release of ONNX has other tests, and so other known failures.
if(ONNX_VERSION MATCHES "^1\\.12\\.")
  add_test(NAME onnx_test_data
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/verify_suite.sh" "$<TARGET_FILE:doppio_cli>"
            "${CMAKE_CURRENT_SOURCE_DIR}/known_failures_debian.txt" ${suites})
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
  set_tests_properties(onnx_test_data PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT "DOPPIO_EMULATOR=${emulator}")
endif()

doppio_test(operator_manual operator_manual_test.cc)
target_compile_definitions(operator_manual_test PRIVATE DOPPIO_MANUAL="${PROJECT_SOURCE_DIR}/docs/operators.md")
