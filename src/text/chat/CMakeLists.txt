doppio_component(chat
  SOURCES
    alphabet.cc
    call_grammar.cc
    call_reader.cc
    chat_template.cc
    formats.cc
    grammar_cache.cc
    reply_reader.cc
    reply_rules.cc
    script.cc
    variables.cc
  USES grammar)

target_compile_options(doppio_chat PRIVATE $<$<CONFIG:Release>:-Os>)
