set(families bert bitnet clip deepseek gemma gemma4 glm gpt2 gpt_oss granite lfm2 llama mistral3 modernbert
  muse_glimmer nemotron olmo phi3 qwen qwen35 qwen4 resnet smollm3 smolvlm ttt vit whisper)

set(family_declarations "")
set(family_calls "")
foreach(family IN LISTS families)
  string(APPEND family_declarations "namespace ${family} {\nFamilies families();\n}\n")
  string(APPEND family_calls "${family}::families(), ")
endforeach()
configure_file(families.cc.in families.cc @ONLY)
list(TRANSFORM families REPLACE ".+" "families/\\0.cc")

doppio_component(models
  SOURCES
    adapters/adapter.cc
    adapters/adapter_config.cc
    checkpoint.cc
    config.cc
    decoder_graph.cc
    dimensions.cc
    family.cc
    folder/coded_matrix.cc
    folder/conversion.cc
    folder/generation_config.cc
    suggested_sampling.cc
    folder/names.cc
    folder/quantization.cc
    folder/rearrangement.cc
    folder/rotary_config.cc
    folder/ternary.cc
    folder/weights.cc
    gguf/dialect.cc
    gguf/i2s_blocks.cc
    model_graph.cc
    new_model.cc
    ngram_table.cc
    projectors/gemma3.cc
    projectors/gemma4.cc
    projectors/idefics3.cc
    projectors/projector.cc
    projectors/projector_files.cc
    projectors/projector_folder.cc
    projectors/qwen3.cc
    projectors/siglip.cc
    rotary.cc
    text_encoder.cc
    trained_weights.cc
    vision_transformer.cc
    ${families}
    "${CMAKE_CURRENT_BINARY_DIR}/families.cc"
  USES nn text)

# Unlike the rest, these compute on each weight.
if(CMAKE_BUILD_TYPE STREQUAL Release)
  set_source_files_properties(folder/coded_matrix.cc folder/quantization.cc folder/ternary.cc
    PROPERTIES COMPILE_OPTIONS -O3)
endif()
