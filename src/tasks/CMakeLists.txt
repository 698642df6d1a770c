doppio_component(tasks
  SOURCES
    adapter_training.cc
    batch_graph.cc
    chat.cc
    classifier.cc
    embedder.cc
    image_model.cc
    model_source.cc
    perplexity.cc
    probabilities.cc
    runner.cc
    sentence_modules.cc
    text_model.cc
    text_settings.cc
    towers.cc
  USES generate media train)
