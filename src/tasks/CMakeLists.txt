doppio_component(tasks
  SOURCES
    adapter_training.cc
    chat.cc
    perplexity.cc
    runner.cc
  USES generate media train)
