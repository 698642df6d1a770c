// /v1/messages and /v1/messages/count_tokens.
#include "formats/base64.h"
#include "serve/anthropic/message_writer.h"
#include "serve/tasks/chat.h"
#include "serve/tasks/sampling.h"

namespace doppio::serve {
namespace {

constexpr Member kMessagesParameters[] = {
    // These are obeyed,
    {"cache_salt"},
    {"chat_template_kwargs"},
    {"context_management"},
    {"max_tokens"},
    {"messages"},
    {"metadata"},
    {"model"},
    {"output_config"},
    {"output_format"},
    {"stop_sequences"},
    {"stream"},
    {"system"},
    {"temperature"},
    {"thinking"},
    {"tool_choice"},
    {"tools"},
    {"top_k"},
    {"top_p"},
    // and these change no text.
    {"cache_control"},
    {"diagnostics"},
    {"inference_geo"},
    {"service_tier"},
    {"speed"}};

constexpr Member kTurnMembers[] = {{"content"}, {"role"}};
constexpr Member kBlockMembers[] = {{"cache_control"}, {"type"}};
constexpr Member kImageBlockMembers[] = {{"source"},
                                         {"transformations", R"([{"oversized_image": "downsize"}])"}};
constexpr Member kUseMembers[] = {{"id"}, {"input"}, {"name"}, {"caller", R"([{"type": "direct"}])"}};
constexpr Member kUseResultMembers[] = {
    {"content"}, {"is_error"}, {"tool_use_id"}, {"status", R"(["completed", "failed"])"}};
constexpr Member kToolMembers[] = {{"description"},
                                   {"eager_input_streaming"},
                                   {"input_schema"},
                                   {"name"},
                                   {"strict"},
                                   {"allowed_callers", R"([["direct"]])"},
                                   {"defer_loading", "[false]"}};
constexpr Member kToolChoiceMembers[] = {{"disable_parallel_tool_use"}, {"name"}, {"type"}};
constexpr Member kThinkingMembers[] = {{"budget_tokens"}, {"display"}, {"type"}};
constexpr Member kOutputConfigMembers[] = {{"effort"}, {"format"}};
constexpr Member kContextMembers[] = {{"edits"}};

void read_text_or_image(const Field& block, Chat& chat) {
  if (block["type"].one_of({"text", "image"}) == "text") return chat.add_text(block["text"].string());
  chat.expect_images(block["type"]);
  block.expect_only(kBlockMembers, kImageBlockMembers);
  const Field source = block["source"];
  if (source["type"].one_of({"base64", "url"}) == "url") return chat.add_image_url(source["url"]);
  chat.add_image_base64(source["data"]);
}

// Templates have no mark for a failure.
void read_tool_result(const Field& block, Chat& chat) {
  block.expect_only(kBlockMembers, kUseResultMembers);
  chat.begin_result(block["tool_use_id"].string());
  if (block["is_error"].boolean(false) || block["status"].string("") == "failed") chat.add_text("Error:");
  const Field content = block["content"];
  if (!content.is_list()) return chat.add_text(content.string(""));
  for (const Field& part : content.items(kMostMessages)) read_text_or_image(part, chat);
}

std::string read_thinking(const Field& block) {
  const std::string signature = block["signature"].string("");
  if (!block["thinking"].string().empty() || !signature.starts_with(kSignatureStart))
    return block["thinking"].string();
  std::optional<std::string> text = from_base64(signature.substr(kSignatureStart.size()));
  if (!text) block["signature"].refuse("is damaged");
  return std::move(*text);
}

// Redacted thinking is another server's, which no model here could read.
void read_assistant_block(const Field& block, Chat& chat) {
  const std::string type = block["type"].one_of({"text", "thinking", "redacted_thinking", "tool_use"});
  chat.continue_turn("assistant");
  if (type == "text") chat.add_text(block["text"].string());
  if (type == "thinking") chat.add_reasoning(read_thinking(block));
  if (type != "tool_use") return;
  block.expect_only(kBlockMembers, kUseMembers);
  chat.add_call(block["id"].string(), block["name"], block["input"]);
}

// A coding agent starts its system prompt with a header that changes with each request. In the prompt, it
// would keep all that follows from being reused.
bool is_billing_header(const Field& block) {
  return block["text"].string("").starts_with("x-anthropic-billing-header:");
}

// Neighbours with one role are one turn, and each result is a turn of its own.
void read_turn(const std::string& role, const Field& content, Chat& chat) {
  if (!content.is_list()) {
    chat.continue_turn(role);
    return chat.add_text(content.string());
  }
  for (const Field& block : content.items(kMostMessages)) {
    if (role == "assistant") {
      read_assistant_block(block, chat);
    } else if (block["type"].one_of({"text", "image", "tool_result"}) == "tool_result") {
      read_tool_result(block, chat);
    } else if (role != "system" || !is_billing_header(block)) {
      chat.continue_turn(role);
      read_text_or_image(block, chat);
    }
  }
}

void read_client_tools(const Field& body, Chat& chat) {
  for (const Field& tool : body["tools"].items(kMostTools)) {
    tool["type"].one_of({"custom"}, "custom");
    tool.expect_only(kBlockMembers, kToolMembers);
    chat.add_tool(tool, tool["input_schema"]);
  }
  const Field choice = body["tool_choice"];
  choice.expect_only(kToolChoiceMembers);
  const std::string type = choice["type"].one_of({"auto", "any", "tool", "none"}, "auto");
  chat.choose_tools(type == "auto"   ? DOPPIO_TOOLS_AUTO
                    : type == "none" ? DOPPIO_TOOLS_NONE
                                     : DOPPIO_TOOLS_REQUIRED,
                    choice);
  if (type == "tool") chat.allow_tool(choice["name"]);
  chat.options().single_call = choice["disable_parallel_tool_use"].boolean(type == "tool");
}

// Thinking is off unless it is asked for.
Thinking read_thinking_mode(const Field& thinking) {
  thinking.expect_only(kThinkingMembers);
  if (thinking["type"].one_of({"enabled", "adaptive", "disabled"}, "disabled") == "disabled")
    return Thinking::kHidden;
  return thinking["display"].one_of({"summarized", "omitted"}, "summarized") == "omitted"
             ? Thinking::kOnlySigned
             : Thinking::kShown;
}

Chat read_turns(const Call& call, const Field& body, Job& job) {
  Chat chat(call, job);
  if (!body["system"].is_unset()) read_turn("system", body["system"], chat);
  for (const Field& message : body["messages"].items(1, kMostMessages)) {
    message.expect_only(kTurnMembers);
    read_turn(message["role"].one_of({"user", "assistant", "system"}), message["content"], chat);
  }
  chat.continue_last_reply();
  read_client_tools(body, chat);
  chat.read_template_arguments(body["chat_template_kwargs"]);
  chat.read_effort(body["output_config"]["effort"]);
  const bool thinks = read_thinking_mode(body["thinking"]) != Thinking::kHidden;
  chat.options().reasoning = thinks ? DOPPIO_REASONING_ON : DOPPIO_REASONING_OFF;
  chat.read_budget(body["thinking"]["budget_tokens"]);
  return chat;
}

// Agents send the one edit that changes nothing.
void refuse_edits(const Field& management) {
  management.expect_only(kContextMembers);
  for (const Field& edit : management["edits"].items(kMostTools)) {
    const Field keep = edit["keep"];
    if (!edit["type"].string().starts_with("clear_thinking") ||
        (keep.is_object() ? keep["type"] : keep).string("") != "all")
      edit.refuse("is not supported", kUnsupported);
  }
}

Job start_message_job(const Call& call, const Field& body) {
  body.expect_only(kMessagesParameters);
  body["output_config"].expect_only(kOutputConfigMembers);
  refuse_edits(body["context_management"]);
  Job job = start_job(call, body, body["metadata"]["user_id"]);
  read_sampling(body, job.options);
  job.options.stops = read_stops(body["stop_sequences"]);
  for (const Field& format : {body["output_config"]["format"], body["output_format"]}) {
    if (format.is_unset()) continue;
    format["type"].one_of({"json_schema"});
    constrain(job, DOPPIO_CONSTRAINT_JSON_SCHEMA, format["schema"]);
  }
  return job;
}

Job read_message_job(const Call& call, const Field& body) {
  Job job = start_message_job(call, body);
  job.options.max_tokens = static_cast<uint32_t>(body["max_tokens"].integer(0, INT32_MAX));
  job.only_reads = job.options.max_tokens == 0;
  read_turns(call, body, job).finish(body["messages"]);
  job.writer = make_message_writer(job, read_thinking_mode(body["thinking"]));
  return job;
}

}  // namespace

Response create_message(const Call& call) { return run_job(call, read_message_job); }

Response count_message_tokens(const Call& call) {
  const Field body = Field::parse(call.request.read_body());
  Job job = start_message_job(call, body);
  return {
      Json::object({{"input_tokens", read_turns(call, body, job).count_tokens(body["messages"])}}).dump()};
}

}  // namespace doppio::serve
