// /v1/chat/completions and /v1/completions.
#include <fmt/format.h>

#include <ctime>

#include "serve/openai/completion_request.h"

namespace doppio::serve {
namespace {

struct Choice {
  Generation generation;
  std::string text;  // What the client does not have yet.
  bool has_begun = false;
};

Json finish_reason(Finish finish) {
  if (finish == DOPPIO_FINISH_NOT) return {};
  return finish == DOPPIO_FINISH_END_TOKEN || finish == DOPPIO_FINISH_STOP_STRING ? "stop" : "length";
}

// One request's generations. They stop when it goes.
class Completion {
 public:
  Completion(CompletionRequest request, const Call& call)
      : request_(std::move(request)),
        metrics_(call.metrics),
        run_{.cancelled = [&client = call.request.client] { return client.has_left(); }} {
    GenerationOptions options = request_.options;
    for (const auto& [tokens, echo, chat] : request_.prompts) {
      prompt_tokens_ += tokens.size();
      for (size_t index = 0; index < request_.choices_for_each; ++index) {
        options.seed = request_.options.seed + index;
        choices_.push_back(
            {chat ? chat->generate(options) : request_.model.language->generate(tokens, options), echo});
      }
    }
    count(Metric::kPromptTokens, prompt_tokens_);
  }

  std::string whole() {
    generate([](size_t) {});
    Json choices = Json::array();
    for (size_t index = 0; index < choices_.size(); ++index) {
      const Choice& choice = choices_[index];
      const Json content =
          request_.is_chat ? Json::object({{"role", "assistant"}, {"content", choice.text}}) : choice.text;
      choices.append(describe_choice(index, content, choice.generation.finish()));
    }
    return wrap(choices, usage());
  }

  std::string stream(const Response::Send& send) {
    generate([&](size_t index) {
      const std::string events = take_events(index);
      if (!events.empty()) send(events);
    });
    return (request_.streams_usage ? event(wrap(Json::array(), usage())) : "") + event("[DONE]");
  }

 private:
  void count(Metric metric, uint64_t amount) const { metrics_.add(metric, request_.model.label, amount); }

  // The choices take turns, as they do in the scheduler.
  void generate(const std::function<void(size_t index)>& on_token) {
    for (size_t unfinished = choices_.size(); unfinished > 0;) {
      for (size_t index = 0; index < choices_.size(); ++index) {
        Generation& generation = choices_[index].generation;
        if (!generation.next(run_)) continue;
        choices_[index].text += generation.text();
        if (generation.finish() != DOPPIO_FINISH_NOT) --unfinished;
        count_token(index);
        on_token(index);
        choices_[index].has_begun = true;
      }
    }
  }

  void count_token(size_t index) {
    ++generated_tokens_;
    count(Metric::kGeneratedTokens, 1);
    if (choices_[index].has_begun || index % request_.choices_for_each != 0) return;
    const uint32_t reused = choices_[index].generation.reused_tokens();
    cached_tokens_ += reused;
    count(Metric::kCachedPromptTokens, reused);
    metrics_.observe_since(Metric::kFirstTokenSeconds, request_.model.label, start_);
  }

  // A chat's role, text and end each have a chunk of their own.
  std::string take_events(size_t index) {
    Choice& choice = choices_[index];
    const std::string text = std::exchange(choice.text, "");
    const Finish finish = choice.generation.finish();
    std::string events;
    const auto add = [&](const Json& content, Finish reason = DOPPIO_FINISH_NOT) {
      events += event(wrap(Json::array({describe_choice(index, content, reason)}), {}));
    };
    if (!request_.is_chat) {
      if (!text.empty() || finish != DOPPIO_FINISH_NOT) add(text, finish);
      return events;
    }
    if (!choice.has_begun) add(Json::object({{"role", "assistant"}, {"content", ""}}));
    if (!text.empty()) add(Json::object({{"content", text}}));
    if (finish != DOPPIO_FINISH_NOT) add(Json::object(), finish);
    return events;
  }

  Json describe_choice(size_t index, const Json& content, Finish finish) const {
    const char* chat_key = request_.streams ? "delta" : "message";
    return Json::object({{"index", index},
                         {request_.is_chat ? chat_key : "text", content},
                         {"logprobs", {}},
                         {"finish_reason", finish_reason(finish)}});
  }

  Json usage() const {
    return Json::object({{"prompt_tokens", prompt_tokens_},
                         {"completion_tokens", generated_tokens_},
                         {"total_tokens", prompt_tokens_ + generated_tokens_},
                         {"prompt_tokens_details", Json::object({{"cached_tokens", cached_tokens_}})}});
  }

  std::string wrap(const Json& choices, const Json& usage) const {
    const char* chat_kind = request_.streams ? "chat.completion.chunk" : "chat.completion";
    Json object = Json::object({{"id", id_},
                                {"object", request_.is_chat ? chat_kind : "text_completion"},
                                {"created", created_},
                                {"model", request_.model.source.name},
                                {"choices", choices}});
    if (!request_.streams || request_.streams_usage) object.set("usage", usage);
    return object.dump();
  }

  CompletionRequest request_;
  Metrics& metrics_;
  RunOptions run_;
  std::string id_ = fmt::format("{}-{:016x}", request_.is_chat ? "chatcmpl" : "cmpl", random_bits());
  int64_t created_ = std::time(nullptr);
  Metrics::Clock::time_point start_ = Metrics::Clock::now();
  std::vector<Choice> choices_;
  uint64_t prompt_tokens_ = 0;
  uint64_t cached_tokens_ = 0;
  uint64_t generated_tokens_ = 0;
};

Response complete(const Call& call, bool is_chat) {
  CompletionRequest request = CompletionRequest::read(Field::parse(call.request.read_body()), call, is_chat);
  call.expect_short(request.most_tokens());
  if (!request.streams) return {Completion(std::move(request), call).whole()};

  const auto completion = std::make_shared<Completion>(std::move(request), call);
  return Response::of_events([completion](const Response::Send& send) { return completion->stream(send); });
}

}  // namespace

Response complete_chat(const Call& call) { return complete(call, true); }
Response complete_text(const Call& call) { return complete(call, false); }

}  // namespace doppio::serve
