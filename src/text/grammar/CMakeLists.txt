set(for_each_token automaton.cc derivatives.cc expressions.cc)
doppio_component(grammar
  SOURCES
    ${for_each_token}
    builder.cc
    characters.cc
    gbnf.cc
    grammar.cc
    numbers.cc
    regex.cc
    rules.cc
    scanner.cc
    schema.cc
    schema_containers.cc
    schema_document.cc
    schema_scalars.cc
    string_formats.cc
    token_trie.cc
    vocabulary.cc
  USES text)

# The rest runs once for a grammar, and compiles faster when optimised for size.
target_compile_options(doppio_grammar PRIVATE $<$<CONFIG:Release>:-Os>)
set_source_files_properties(${for_each_token} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
