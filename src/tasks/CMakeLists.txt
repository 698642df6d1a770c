# espeak-ng is a program that is run, so the build does not need it.
if(USE_ESPEAK)
  set(phoneme_sources voice/espeak.cc voice/subprocess.cc)
else()
  set(phoneme_sources voice/no_espeak.cc)
endif()

doppio_component(tasks
  SOURCES
    adapter_training.cc
    batch_graph.cc
    chat.cc
    classifier.cc
    classifier_export.cc
    classifier_training.cc
    compose/composer.cc
    compose/derived_graph.cc
    compose/noise.cc
    compose/sampler.cc
    compose/window_decoder.cc
    conversation.cc
    detections.cc
    detector.cc
    embedder.cc
    generation.cc
    image_encoder.cc
    image_model.cc
    importance.cc
    labelled_texts.cc
    language_training.cc
    model_source.cc
    perplexity.cc
    probabilities.cc
    reply_samples.cc
    runner.cc
    sentence_modules.cc
    speech/checkpoint_network.cc
    speech/generation_config.cc
    speech/greedy_search.cc
    speech/languages.cc
    speech/onnx_network.cc
    speech/transcriber.cc
    speech/transcript.cc
    speech/vocabulary.cc
    state/digest.cc
    state/model_identity.cc
    state/saved_conversation.cc
    state/state.cc
    state/state_file.cc
    text_model.cc
    text_settings.cc
    towers.cc
    training_conversations.cc
    training_text.cc
    voice/clauses.cc
    voice/script.cc
    voice/voice.cc
    voice/voice_config.cc
    ${phoneme_sources}
  USES chat generate media quantize train
  LINKS system::utf8proc system::xxhash)
