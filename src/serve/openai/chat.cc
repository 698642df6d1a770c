// /v1/chat/completions.
#include "serve/openai/choices.h"
#include "serve/openai/parameters.h"
#include "serve/tasks/sampling.h"
#include "serve/tasks/token_scores.h"

namespace doppio::serve {
namespace {

// llama-server's two spellings, its flag's, and vLLM's.
constexpr const char* kBudgetParameters[] = {"reasoning_budget_tokens", "thinking_budget_tokens",
                                             "reasoning_budget", "thinking_token_budget"};

constexpr Member kChatParameters[] = {{"add_generation_prompt"},
                                      {"chat_template_kwargs"},
                                      {"continue_final_message"},
                                      {"messages"},
                                      {"reasoning_effort"},
                                      {"tool_choice"},
                                      {"tools"},
                                      {"top_logprobs"},
                                      {kBudgetParameters[0]},
                                      {kBudgetParameters[1]},
                                      {kBudgetParameters[2]},
                                      {kBudgetParameters[3]},
                                      {"include_reasoning", "[true]"},
                                      {"reasoning_format", R"(["auto", "deepseek"])"},
                                      {"verbosity", R"(["medium"])"}};

// Clients send back the messages that they got, with what their own libraries added.
constexpr Member kMessageMembers[] = {{"cache_control"}, {"content"}, {"name"}, {"role"}};
constexpr Member kReplyMembers[] = {{"annotations"},       {"parsed"},  {"reasoning"},
                                    {"reasoning_content"}, {"refusal"}, {"tool_calls"}};
constexpr Member kResultMembers[] = {{"tool_call_id"}};

void read_reply(const Field& message, Chat& chat) {
  message.expect_only(kMessageMembers, kReplyMembers);
  chat.begin_turn("assistant");
  chat.add_reasoning(message[message["reasoning_content"] ? "reasoning_content" : "reasoning"].string(""));
  if (message["content"]) read_content(message["content"], chat);
  if (message["refusal"]) chat.add_text(message["refusal"].string());
  for (const Field& call : message["tool_calls"].items(kMostMessages)) {
    call["type"].one_of({"function"}, "function");
    chat.add_call(call["id"].string(""), call["function"]["name"], call["function"]["arguments"]);
  }
}

void read_chat_message(const Field& message, Chat& chat) {
  const std::string role = message["role"].one_of({"system", "developer", "user", "assistant", "tool"});
  if (role == "assistant") return read_reply(message, chat);
  if (role == "tool") {
    message.expect_only(kMessageMembers, kResultMembers);
    chat.begin_result(message["tool_call_id"].string(""));
  } else {
    message.expect_only(kMessageMembers);
    chat.begin_turn(role);
  }
  read_content(message["content"], chat);
}

void read_continuation(const Field& body, Chat& chat) {
  const Field continues = body["continue_final_message"];
  if (continues.boolean(false)) {
    chat.continue_last_reply();
    if (!chat.options().continues) continues.refuse("needs a last message that is an assistant's text");
  }
  const Field begins = body["add_generation_prompt"];
  if (begins && begins.boolean(true) == chat.options().continues)
    begins.refuse("must be the opposite of continue_final_message", kUnsupported);
}

class ChatWriter final : public ChoiceWriter {
 public:
  ChatWriter(const Job& job, const Field& body)
      : ChoiceWriter(job, body, "chatcmpl-", job.streams ? "chat.completion.chunk" : "chat.completion"),
        model_(job.language()),
        has_scores_(job.options.logprobs) {}

  // The role, each piece and the end have a chunk of their own.
  std::string add(size_t index, const Reply& piece) override {
    std::string events;
    const auto send = [&](Json delta, Json logprobs = {}, const Reply* ending = nullptr) {
      events += chunk(index, Json::object({{"delta", std::move(delta)}, {"logprobs", std::move(logprobs)}}),
                      ending);
    };
    if (piece.is_start) send(Json::object({{"role", "assistant"}, {"content", ""}}));
    if (!piece.is_empty())
      send(describe_parts(piece, true), piece.scores.empty() ? Json() : describe_logprobs(piece));
    if (piece.finish != DOPPIO_FINISH_NOT) send(Json::object(), {}, &piece);
    return events;
  }

 private:
  Json describe_choice(size_t, const Reply& reply) override {
    Json message = describe_parts(reply, false);
    message.set("role", "assistant");
    if (reply.text.empty()) message.set("content", reply.calls.empty() ? Json("") : Json());
    Json choice = Json::object({{"message", message}});
    choice.set("logprobs", has_scores_ ? describe_logprobs(reply) : Json());
    return choice;
  }

  static Json describe_parts(const Reply& reply, bool is_delta) {
    Json parts = Json::object();
    if (!reply.reasoning.empty()) parts.set("reasoning_content", reply.reasoning);
    if (!reply.text.empty()) parts.set("content", reply.text);
    if (reply.calls.empty()) return parts;

    Json calls = Json::array();
    size_t index = reply.calls_so_far - reply.calls.size();
    for (const auto& [id, name, arguments] : reply.calls) {
      Json call = Json::object({{"id", id},
                                {"type", "function"},
                                {"function", Json::object({{"name", name}, {"arguments", arguments}})}});
      if (is_delta) call.set("index", index++);
      calls.append(std::move(call));
    }
    parts.set("tool_calls", std::move(calls));
    return parts;
  }

  Json describe_logprobs(const Reply& reply) const {
    Json logprobs = Json::object();
    logprobs.set("content", describe_scores(model_, reply.scores));
    return logprobs;
  }

  const LanguageModel& model_;
  bool has_scores_;
};

Job read_chat_job(const Call& call, const Field& body) {
  // Even as an empty object, it asks for a search.
  if (const Field search = body["web_search_options"]) search.refuse("is not supported", kUnsupported);
  Job job = start_completion_job(call, body, kChatParameters);
  if (job.only_reads) token_limit(body).refuse("must be a whole number from 1, or -1");
  read_scores(body, job.options);

  Chat chat(call, job);
  for (const Field& message : body["messages"].items(1, kMostMessages)) read_chat_message(message, chat);
  read_continuation(body, chat);
  read_tools(body, chat);
  chat.read_effort(body["reasoning_effort"]);
  for (const char* name : kBudgetParameters) chat.read_budget(body[name]);
  chat.read_template_arguments(body["chat_template_kwargs"]);
  chat.finish(body["messages"]);
  job.writer = std::make_unique<ChatWriter>(job, body);
  return job;
}

}  // namespace

Response complete_chat(const Call& call) { return run_job(call, read_chat_job); }

}  // namespace doppio::serve
