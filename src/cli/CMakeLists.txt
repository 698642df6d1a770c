find_package(gflags REQUIRED)

doppio_component(commands
  SOURCES
    bench.cc
    bench_language.cc
    build.cc
    classes.cc
    commands.cc
    compare.cc
    detections.cc
    display.cc
    elements.cc
    flags.cc
    generate.cc
    help.cc
    info.cc
    inputs.cc
    inspect.cc
    json.cc
    labels.cc
    language_flags.cc
    loss_curve.cc
    measurement.cc
    media_flags.cc
    media_inputs.cc
    model_flags.cc
    perplexity.cc
    profile.cc
    progress_bar.cc
    quantize.cc
    quantize_language.cc
    report.cc
    run.cc
    run_images.cc
    serve.cc
    sound_output.cc
    text.cc
    text_inputs.cc
    tokenize.cc
    train.cc
    train_adapter.cc
    train_data.cc
    verify.cc
  LINKS nlohmann_json::nlohmann_json)
target_link_libraries(doppio_commands PUBLIC doppio doppio_private fmt::fmt gflags)
doppio_use_headers(doppio_commands doppio_formats)

add_executable(doppio_cli main.cc)
target_link_libraries(doppio_cli PRIVATE doppio_commands)
doppio_use_headers(doppio_cli doppio_formats)
set_target_properties(doppio_cli PROPERTIES OUTPUT_NAME doppio)

if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  message(STATUS "No manual pages or completions: a cross build needs CMAKE_CROSSCOMPILING_EMULATOR for them")
  return()
endif()

add_executable(doppio_write_manuals manuals.cc)
target_link_libraries(doppio_write_manuals PRIVATE doppio_commands)

set(manuals "${PROJECT_BINARY_DIR}/manuals")
file(MAKE_DIRECTORY "${manuals}")
add_custom_command(OUTPUT "${manuals}/doppio.1"
  COMMAND doppio_write_manuals "${manuals}"
  DEPENDS doppio_write_manuals
  COMMENT "Writing the manual pages and completions"
  VERBATIM)
add_custom_target(doppio_manuals ALL DEPENDS "${manuals}/doppio.1")
