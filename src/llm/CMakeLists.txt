doppio_component(llm
  SOURCES
    architectures.cc
    budget.cc
    decoder.cc
    dimensions.cc
    network.cc
    pages.cc
    rotary.cc
    scheduler.cc
    step_plan.cc
    text_stream.cc
  USES runtime formats)

# Files and text.
target_sources(doppio_llm PRIVATE
  adapter.cc
  adapter_config.cc
  chat_template.cc
  checkpoint.cc
  dialects.cc
  hugging_face/config.cc
  hugging_face/generation_config.cc
  hugging_face/names.cc
  hugging_face/ternary.cc
  hugging_face/tokenizer_config.cc
  hugging_face/vocabulary.cc
  hugging_face/weights.cc
  i2s_blocks.cc
  jinja/filters.cc
  jinja/formatting.cc
  jinja/json_writer.cc
  jinja/letters.cc
  jinja/lexer.cc
  jinja/library.cc
  jinja/operators.cc
  jinja/parser.cc
  jinja/renderer.cc
  jinja/string_methods.cc
  jinja/strings.cc
  jinja/text_filters.cc
  jinja/value.cc
  marked_text.cc
  tokenizer/added_tokens.cc
  tokenizer/byte_pairs.cc
  tokenizer/character_map.cc
  tokenizer/families.cc
  tokenizer/normalizers.cc
  tokenizer/pattern.cc
  tokenizer/steps.cc
  tokenizer/tokenizer.cc
  tokenizer/unigram.cc
  tokenizer/word_pieces.cc
  tokenizer_file.cc)
target_link_libraries(doppio_llm PRIVATE system::pcre2-8 system::utf8proc)
