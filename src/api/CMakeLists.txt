set(switch_rows "")
foreach(flag IN LISTS DOPPIO_USE_FLAGS)
  set(is_enabled 0)
  if(${DOPPIO_OPTION_${flag}})
    set(is_enabled 1)
  endif()
  string(APPEND switch_rows "{\"${flag}\", \"${DOPPIO_OPTION_${flag}}\", ${is_enabled}}, ")
endforeach()

get_property(modules GLOBAL PROPERTY DOPPIO_MODULES)
get_property(backends GLOBAL PROPERTY DOPPIO_BACKENDS)
list(LENGTH modules module_count)
set(module_declarations "")
set(module_rows "")
foreach(module IN LISTS modules)
  set(is_backend false)
  if(module IN_LIST backends)
    set(is_backend true)
  endif()
  if(BUILD_SHARED_LIBS)
    string(APPEND module_rows "BuiltModule{\"${module}\", nullptr, ${is_backend}}, ")
  else()
    string(APPEND module_declarations "extern \"C\" const void* doppio_module_${module}();\n")
    string(APPEND module_rows "BuiltModule{\"${module}\", doppio_module_${module}, ${is_backend}}, ")
  endif()
endforeach()
configure_file(configuration.cc.in configuration.cc @ONLY)

add_library(doppio
  "${CMAKE_CURRENT_BINARY_DIR}/configuration.cc"
  checkpoint.cc
  composition.cc
  conversation.cc
  custom_operators.cc
  detector.cc
  device_choice.cc
  engine.cc
  generation.cc
  hub.cc
  info.cc
  language_model.cc
  language_training.cc
  media.cc
  model.cc
  modules.cc
  network.cc
  options.cc
  overrides.cc
  preprocessor.cc
  quantize.cc
  run.cc
  signature.cc
  state.cc
  status.cc
  task_loader.cc
  tasks.cc
  tensor.cc
  tensor_files.cc
  tokenizer.cc
  train.cc
  train_ranks.cc
  transcription.cc
  voice.cc)
add_library(doppio::doppio ALIAS doppio)
set_target_properties(doppio PROPERTIES
  VERSION ${DOPPIO_SOVERSION}.${PROJECT_VERSION_MINOR}.${PROJECT_VERSION_PATCH}
  SOVERSION ${DOPPIO_SOVERSION}
  CXX_VISIBILITY_PRESET hidden)
target_include_directories(doppio PUBLIC
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
  "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
doppio_expose_headers(doppio PRIVATE)
doppio_join_sources(doppio)
doppio_use_headers(doppio doppio_engine doppio_tasks doppio_quantize doppio_train
  doppio_cpu_backend)
target_link_libraries(doppio PRIVATE doppio_private ${CMAKE_DL_LIBS})

foreach(module IN LISTS modules)
  if(BUILD_SHARED_LIBS)
    add_dependencies(doppio doppio_module_${module})
  else()
    target_link_libraries(doppio PRIVATE doppio_module_${module})
  endif()
endforeach()

# Hidden visibility does not reach the standard library's templates; a version script does.
if(BUILD_SHARED_LIBS)
  set(version_script "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
  target_link_options(doppio PRIVATE "LINKER:--version-script=${version_script}")
  set_property(TARGET doppio APPEND PROPERTY LINK_DEPENDS "${version_script}")
endif()
