// /api/chat.
#include <fmt/format.h>

#include <algorithm>

#include "serve/ollama/options.h"
#include "serve/ollama/turns.h"

namespace doppio::serve {
namespace {

constexpr Member kOllamaChatParameters[] = {{"messages"}, {"tools"}};
constexpr Member kOllamaMessageMembers[] = {{"content"},  {"images"},       {"name"},       {"role"},
                                            {"thinking"}, {"tool_call_id"}, {"tool_calls"}, {"tool_name"}};

// A result names its tool, and a call may have no id.
class HistoryReader {
 public:
  explicit HistoryReader(Chat& chat) : chat_(chat) {}

  void read(const Field& message) {
    message.expect_only(kOllamaMessageMembers);
    const std::string role = message["role"].one_of({"system", "user", "assistant", "tool"});
    if (role == "tool") {
      chat_.begin_result(take_call_id(message));
    } else {
      chat_.begin_turn(role);
      unanswered_.clear();
    }
    read_images_and_text(message["images"], message["content"], chat_);
    chat_.add_reasoning(message["thinking"].string(""));
    for (const Field& call : message["tool_calls"].items(kMostMessages)) {
      // Mistral's templates want nine letters or digits.
      const std::string id =
          call["id"].is_unset() ? fmt::format("call{:05}", ++call_count_) : call["id"].string();
      const Field function = call["function"];
      chat_.add_call(id, function["name"], function["arguments"]);
      unanswered_.push_back({id, function["name"].string(), ""});
    }
  }

 private:
  // That of the first unanswered call that fits what the result says.
  std::string take_call_id(const Field& result) {
    std::string id = result["tool_call_id"].string("");
    const std::string name = result[result["tool_name"] ? "tool_name" : "name"].string("");
    const auto call = std::ranges::find_if(unanswered_, [&](const ToolCall& each) {
      return id.empty() ? name.empty() || each.name == name : each.id == id;
    });
    if (call == unanswered_.end()) return id;
    id = call->id;
    unanswered_.erase(call);
    return id;
  }

  Chat& chat_;
  std::vector<ToolCall> unanswered_;
  size_t call_count_ = 0;
};

// Ollama's Python package spells a union as "string, integer".
Json split_types(const std::string& text) {
  Json types = Json::array();
  for (size_t start = 0, end = 0; start < text.size(); start = end + 2) {
    end = std::min(text.find(", ", start), text.size());
    types.append(text.substr(start, end - start));
  }
  return types.as_items("").size() == 1 ? text : types;
}

// Its Go package leaves unset members null or empty.
Json standard_schema(const Field& schema) {
  if (!schema.is_object()) return schema.json();
  Json result = Json::object();
  for (const auto& [key, value] : schema.members(kMostTools)) {
    if (key == "type" && value.is_string()) {
      if (!value.is_unset()) result.set(key, split_types(value.string()));
    } else if (key == "properties" && value.is_object()) {
      Json properties = Json::object();
      for (const auto& [name, property] : value.members(kMostTools))
        properties.set(name, standard_schema(property));
      result.set(key, std::move(properties));
    } else if (value || key == "const" || key == "default") {
      result.set(key, value.json());
    }
  }
  return result;
}

void read_ollama_tools(const Field& tools, Chat& chat) {
  for (const Field& tool : tools.items(kMostTools)) {
    tool["type"].one_of({"function"}, "function");
    const Field schema = tool["function"]["parameters"];
    chat.add_tool(tool["function"], schema);
    if (!schema.is_unset()) chat.options().tools.back().parameters = standard_schema(schema).dump();
  }
}

class OllamaChatWriter final : public LineWriter {
 public:
  using LineWriter::LineWriter;

 private:
  void put_reply(const Reply& reply, Json& line) override {
    Json message = Json::object({{"role", "assistant"}, {"content", reply.text}});
    if (!reply.reasoning.empty()) message.set("thinking", reply.reasoning);
    Json calls = Json::array();
    size_t index = reply.calls_so_far - reply.calls.size();
    for (const auto& [id, name, arguments] : reply.calls) {
      const Json function =
          Json::object({{"index", index++}, {"name", name}, {"arguments", Json::parse(arguments)}});
      calls.append(Json::object({{"id", id}, {"function", function}}));
    }
    if (!reply.calls.empty()) message.set("tool_calls", std::move(calls));
    line.set("message", std::move(message));
  }
};

void read_ollama_chat(const Call& call, const Field& body, Job& job) {
  Chat chat(call, job);
  HistoryReader history(chat);
  for (const Field& message : body["messages"].items(kMostMessages)) history.read(message);
  chat.continue_last_reply();
  read_ollama_tools(body["tools"], chat);
  read_think(body["think"], chat);
  chat.finish(body["messages"]);
}

}  // namespace

Response chat_as_ollama(const Call& call) {
  Field body = Field::parse(call.request.read_body());
  body.expect_only(kTurnParameters, kOllamaChatParameters);
  auto writer = std::make_unique<OllamaChatWriter>(body);
  if (body["messages"].is_unset()) return writer->load_or_unload(call, body);

  Job job = start_ollama_job(call, body);
  writer->attach(job);
  read_ollama_chat(call, std::exchange(body, {}), job);
  job.writer = std::move(writer);
  return run_job(call, std::move(job));
}

}  // namespace doppio::serve
