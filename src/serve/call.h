// What a route's function is given, and those functions.
#pragma once

#include "serve/field.h"
#include "serve/http/messages.h"
#include "serve/http/queue.h"
#include "serve/metrics.h"
#include "serve/models/models.h"

namespace doppio::serve {

struct Call {
  // These two refuse a request that has a spare place in the queue, and is not short after all.
  void expect_short(size_t tokens) const;
  std::vector<Tensors> run(Batcher& batcher, const std::vector<Tensors>& inputs) const;

  // The model that `name` names, which must have the capability. It may be missing if just one has.
  Lease choose_model(const Field& name, Capability capability) const;
  Lease acquire(const ModelCard& card) const;

  const Request& request;
  const Settings& settings;
  Models& models;
  Metrics& metrics;
  std::string_view model_name;  // If the path has one.
  const Queue& queue;
  bool has_spare_place;
};

// OpenAI's API.
Response list_models(const Call& call);
Response describe_model(const Call& call);
Response complete_chat(const Call& call);
Response complete_text(const Call& call);
Response create_response(const Call& call);
Response count_input_tokens(const Call& call);
Response embed(const Call& call);
Response rerank(const Call& call);
Response classify(const Call& call);
Response speak(const Call& call);
Response transcribe(const Call& call);
Response translate(const Call& call);

// Anthropic's.
Response list_anthropic_models(const Call& call);
Response describe_anthropic_model(const Call& call);
Response create_message(const Call& call);
Response count_message_tokens(const Call& call);

// Ollama's.
Response chat_as_ollama(const Call& call);
Response generate_as_ollama(const Call& call);
Response embed_as_ollama(const Call& call);
Response embed_one_as_ollama(const Call& call);
Response list_tags(const Call& call);
Response list_running(const Call& call);
Response show_model(const Call& call);
Response report_ollama_version(const Call& call);

// llama.cpp's.
Response tokenize(const Call& call);
Response detokenize(const Call& call);

// The chat page.
Response show_page(const Call& call);
Response show_page_file(const Call& call);

// The Open Inference Protocol.
Response describe_server(const Call& call);
Response describe_tensors(const Call& call);
Response report_model_ready(const Call& call);
Response infer(const Call& call);

}  // namespace doppio::serve
