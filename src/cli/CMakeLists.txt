find_package(gflags REQUIRED)

doppio_component(commands
  SOURCES
    commands.cc
    commands/bench.cc
    commands/bench_language.cc
    commands/build.cc
    commands/chat.cc
    commands/chat_state.cc
    commands/classify.cc
    commands/compare.cc
    commands/compose.cc
    commands/embed.cc
    commands/generate.cc
    commands/imatrix.cc
    commands/info.cc
    commands/inspect.cc
    commands/measurement.cc
    commands/perplexity.cc
    commands/profile.cc
    commands/pull.cc
    commands/quantize.cc
    commands/quantize_language.cc
    commands/rerank.cc
    commands/run.cc
    commands/run_images.cc
    commands/serve.cc
    commands/similarity.cc
    commands/speak.cc
    commands/tokenize.cc
    commands/train.cc
    commands/transcribe.cc
    commands/verify.cc
    flags/flags.cc
    flags/help.cc
    flags/language_flags.cc
    flags/media_flags.cc
    flags/model_flags.cc
    flags/reply_flags.cc
    flags/task_flags.cc
    inputs/corpus.cc
    inputs/inputs.cc
    inputs/labels.cc
    inputs/media_inputs.cc
    inputs/messages.cc
    inputs/task_inputs.cc
    inputs/text.cc
    inputs/text_inputs.cc
    inputs/tools.cc
    inputs/train_data.cc
    output/classes.cc
    output/display.cc
    output/download.cc
    output/elements.cc
    output/loss_curve.cc
    output/progress_bar.cc
    output/reply.cc
    output/report.cc
    output/sound_output.cc
    output/vector_output.cc
    output/wav_stream.cc)
target_link_libraries(doppio_commands PUBLIC doppio doppio_private fmt::fmt gflags)
doppio_use_headers(doppio_commands doppio_formats)
if(USE_LIBEDIT)
  doppio_find_library(edit histedit.h NEEDED_BY USE_LIBEDIT)
  target_sources(doppio_commands PRIVATE inputs/line_editor.cc)
  target_compile_definitions(doppio_commands PRIVATE DOPPIO_USE_LIBEDIT=1)
  target_link_libraries(doppio_commands PUBLIC system::edit)
endif()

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
