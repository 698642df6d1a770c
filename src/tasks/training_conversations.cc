#include "tasks/training_conversations.h"

#include <algorithm>

#include "core/error.h"
#include "formats/json.h"
#include "formats/utf8.h"

namespace doppio::tasks {
namespace {

constexpr std::string_view kJsonSpaces = " \t\r\n";

// ShareGPT's and LLaMA-Factory's names, and then OpenAI's.
constexpr std::pair<std::string_view, std::string_view> kRoles[] = {
    {"human", "user"},       {"gpt", "assistant"}, {"function_call", "assistant"},
    {"observation", "tool"}, {"system", "system"}, {"developer", "system"},
    {"user", "user"},        {"tool", "tool"},     {"assistant", "assistant"}};

// Data sets often keep a JSON value as a string, so that its column has one type.
Json unwrapped(const Json& value) { return value.is_string() ? Json::parse(value.as_string("")) : value; }

std::string read_content(const Json& content) {
  if (content.is_null()) return "";
  if (!content.is_array()) return content.as_string("content");
  std::string words;
  for (const Json& part : content.as_items("content")) {
    if (part.string("type") != "text")
      fail(Fault::kUnsupported, "only text can be learnt from, not \"{}\"", part.string("type"));
    words += part.string("text");
  }
  return words;
}

chat::Call read_call(const Json& call) {
  const Json& function = call.has("function") ? call["function"] : call;
  const Json& arguments = function["arguments"];
  return {call.string("id", ""), function.string("name"),
          arguments.is_string() ? arguments.as_string("")
          : arguments.is_null() ? ""
                                : arguments.dump()};
}

void add_message(const Json& given, bool may_be_learnt, TrainingConversation& conversation) {
  constexpr std::string_view kHarmless[] = {"name", "annotations", "id"};
  const bool is_share_gpt = given.has("from");
  const std::string& speaker = given.string(is_share_gpt ? "from" : "role");
  const auto* role = std::ranges::find_if(kRoles, [&](const auto& row) { return row.first == speaker; });
  if (role == std::end(kRoles)) fail(Fault::kInvalidFile, "\"{}\" is not a known role", speaker);

  chat::Message message = {std::string(role->second), ""};
  const Json& content = given[is_share_gpt ? "value" : "content"];
  if (speaker == "function_call") {
    const Json calls = unwrapped(content);
    for (const Json& call : calls.is_array() ? calls.as_items("") : std::span(&calls, 1))
      message.calls.push_back(read_call(call));
  } else {
    message.content = read_content(content);
  }
  for (const Json& call : given.items("tool_calls")) message.calls.push_back(read_call(call));
  for (const char* key : {"reasoning", "thinking", "reasoning_content"})
    message.reasoning = given.string(key, message.reasoning);
  message.call_id = given.string("tool_call_id", "");
  const double weight = given.real("weight", 1);
  if (weight != 0 && weight != 1) fail(Fault::kInvalidFile, "a message's \"weight\" must be 0 or 1");
  given.refuse_unread(kHarmless);
  if (content.is_null() && message.calls.empty()) fail(Fault::kInvalidFile, "it has no content");

  conversation.is_learnt.push_back(may_be_learnt && weight == 1 && message.role == "assistant");
  conversation.messages.push_back(std::move(message));
}

void add_text(const char* role, const std::string& content, TrainingConversation& conversation) {
  add_message(Json::object({{"role", role}, {"content", content}}), true, conversation);
}

// `turns` is a list of messages, or one text of `role`'s.
void add_turns(const Json& turns, const char* role, bool may_be_learnt, TrainingConversation& conversation) {
  if (turns.is_string()) return add_text(role, turns.as_string(""), conversation);
  size_t number = 0;
  for (const Json& message : turns.as_items("the messages"))
    within(text("message {}", ++number), [&] { add_message(message, may_be_learnt, conversation); });
}

void add_tools(const Json& list, TrainingConversation& conversation) {
  if (list.is_string() && list.as_string("").empty()) return;
  const Json tools = unwrapped(list);
  for (const Json& tool : tools.as_items("tools")) {
    const Json& function = tool.has("function") ? tool["function"] : tool;
    conversation.tools.push_back({function.string("name"), function.string("description", ""),
                                  function.has("parameters") ? function["parameters"].dump() : ""});
  }
}

// Other keys are a data set's own, such as an id or a source.
TrainingConversation read_conversation(const Json& record) {
  TrainingConversation conversation;
  for (const char* key : {"images", "image", "history", "chosen", "functions"}) {
    if (record.has(key) && !(record[key].is_array() && record.items(key).empty()))
      fail(Fault::kUnsupported, "\"{}\" is not supported", key);
  }
  if (const std::string system = record.string("system", ""); !system.empty())
    add_text("system", system, conversation);

  if (record.has("messages") || record.has("conversations")) {
    add_turns(unwrapped(record[record.has("messages") ? "messages" : "conversations"]), "user", true,
              conversation);
  } else if (record.has("prompt") && record.has("completion")) {
    conversation.is_pair =
        record["prompt"].is_string() && record["completion"].is_string() && conversation.messages.empty();
    add_turns(record["prompt"], "user", false, conversation);
    add_turns(record["completion"], "assistant", true, conversation);
  } else if (record.has("instruction") && record.has("output")) {
    const std::string input = record.string("input", "");
    add_text("user", record.string("instruction") + (input.empty() ? "" : "\n\n" + input), conversation);
    add_text("assistant", record.string("output"), conversation);
  } else {
    fail(
        Fault::kInvalidFile,
        R"(expected an object with "messages", with "conversations", with "prompt" and "completion", or with )"
        R"("instruction" and "output")");
  }
  if (std::ranges::count(conversation.is_learnt, true) == 0)
    fail(Fault::kInvalidFile, "it has no reply of the assistant's to learn");
  add_tools(record["tools"], conversation);
  if (record.has("chat_template_kwargs"))
    conversation.template_arguments = record["chat_template_kwargs"].dump();
  return conversation;
}

}  // namespace

void read_conversations(std::string_view contents, FunctionRef<void(const TrainingConversation&)> use) {
  contents = text_of_file(contents);
  const size_t start = contents.find_first_not_of(kJsonSpaces);
  if (start == contents.npos) fail(Fault::kInvalidFile, "there are no conversations");
  size_t number = 0;
  if (contents[start] == '[') {
    const Json records = Json::parse(contents);
    if (records.as_items("").empty()) fail(Fault::kInvalidFile, "there are no conversations");
    for (const Json& record : records.as_items(""))
      within(text("conversation {}", ++number), [&] { use(read_conversation(record)); });
    return;
  }
  while (!contents.empty()) {
    const std::string_view line = contents.substr(0, contents.find_first_of("\r\n"));
    contents.remove_prefix(line.size());
    contents.remove_prefix(contents.starts_with("\r\n") ? 2 : contents.empty() ? 0 : 1);
    ++number;
    if (line.find_first_not_of(kJsonSpaces) == line.npos) continue;
    within(text("line {}", number), [&] { use(read_conversation(Json::parse(line))); });
  }
}

}  // namespace doppio::tasks
