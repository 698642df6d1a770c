// /v1/responses and /v1/responses/input_tokens.
#include "serve/openai/parameters.h"
#include "serve/openai/response_writer.h"
#include "serve/tasks/sampling.h"

namespace doppio::serve {
namespace {

constexpr Member kResponseParameters[] = {
    // These are obeyed,
    {"chat_template_kwargs"},
    {"include"},
    {"input"},
    {"instructions"},
    {"max_output_tokens"},
    {"reasoning"},
    {"text"},
    {"tool_choice"},
    {"tools"},
    {"top_logprobs"},
    // and these change no text: the third counts built-in tools, and a prompt that is too long is refused.
    {"background", "[false]"},
    {"client_metadata"},
    {"max_tool_calls"},
    {"truncation"}};

// The whole reasoning is given, and no summary of it.
constexpr Member kReasoningMembers[] = {
    {"effort"}, {"generate_summary"}, {"summary"}, {"context", R"(["auto"])"}, {"mode", R"(["standard"])"}};
constexpr Member kTextMembers[] = {{"format"}, {"verbosity", R"(["medium"])"}};
constexpr Member kItemMembers[] = {{"id"}, {"status"}, {"type"}};
constexpr Member kMessageItemMembers[] = {{"content"}, {"phase"}, {"role"}};
constexpr Member kCallItemMembers[] = {{"arguments"},
                                       {"call_id"},
                                       {"name"},
                                       {"output"},
                                       {"parsed_arguments"},
                                       {"async", "[false]"},
                                       {"caller", R"([{"type": "direct"}])"}};
constexpr const char* kNothingIsStored =
    "is not supported: the server stores nothing, so send the earlier items in input";

// An assistant's reasoning, texts and calls are items of their own, but one turn.
void read_item(const Field& item, Chat& chat) {
  if (item["type"].string("") == "item_reference") item.refuse(kNothingIsStored, kUnsupported);
  const std::string type =
      item["type"].one_of({"message", "reasoning", "function_call", "function_call_output"}, "message");
  if (type == "message") {
    item.expect_only(kItemMembers, kMessageItemMembers);
    chat.continue_turn(item["role"].one_of({"system", "developer", "user", "assistant"}));
    return read_content(item["content"], chat);
  }
  if (type == "reasoning") {
    chat.continue_turn("assistant");
    for (const Field& part : item[item["content"].is_unset() ? "summary" : "content"].items(kMostMessages))
      chat.add_reasoning(part["text"].string());
    return;
  }
  item.expect_only(kItemMembers, kCallItemMembers);
  if (type == "function_call") {
    chat.continue_turn("assistant");
    return chat.add_call(item["call_id"].string(), item["name"], item["arguments"]);
  }
  chat.begin_result(item["call_id"].string(""));
  read_content(item["output"], chat);
}

Chat read_input(const Call& call, const Field& body, Job& job) {
  Chat chat(call, job);
  if (!body["instructions"].is_unset()) {
    chat.begin_turn("system");
    chat.add_text(body["instructions"].string());
  }
  const Field input = body["input"];
  if (input.is_list()) {
    for (const Field& item : input.items(1, kMostMessages)) read_item(item, chat);
  } else {
    chat.begin_turn("user");
    chat.add_text(input.string());
  }
  read_tools(body, chat);
  chat.read_effort(body["reasoning"]["effort"]);
  chat.read_template_arguments(body["chat_template_kwargs"]);
  return chat;
}

Job start_response_job(const Call& call, const Field& body) {
  for (const char* name : {"previous_response_id", "conversation"}) {
    if (!body[name].is_unset()) body[name].refuse(kNothingIsStored, kUnsupported);
  }
  body["reasoning"].expect_only(kReasoningMembers);
  body["text"].expect_only(kTextMembers);
  Job job = start_openai_job(call, body, kResponseParameters);
  job.options.max_tokens = static_cast<uint32_t>(body["max_output_tokens"].integer(1, INT32_MAX, 0));
  read_format(body["text"]["format"], job);

  // What else can be included belongs to built-in tools, or is in the items already.
  bool has_scores = body["top_logprobs"].integer(0, INT32_MAX, 0) > 0;
  for (const Field& extra : body["include"].items(kMostTools))
    has_scores |= extra.string() == "message.output_text.logprobs";
  if (has_scores) ask_for_scores(body["top_logprobs"], job.options);
  return job;
}

Job read_response_job(const Call& call, const Field& body) {
  Job job = start_response_job(call, body);
  read_input(call, body, job).finish(body["input"]);
  job.writer = make_response_writer(job, body);
  return job;
}

}  // namespace

Response create_response(const Call& call) { return run_job(call, read_response_job); }

Response count_input_tokens(const Call& call) {
  const Field body = Field::parse(call.request.read_body());
  Job job = start_response_job(call, body);
  const size_t count = read_input(call, body, job).count_tokens(body["input"]);
  return {Json::object({{"object", "response.input_tokens"}, {"input_tokens", count}}).dump()};
}

}  // namespace doppio::serve
