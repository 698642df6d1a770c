#include "serve/openai/response_writer.h"

#include <fmt/format.h>

#include <ctime>

#include "serve/tasks/blocks.h"
#include "serve/tasks/token_scores.h"

namespace doppio::serve {
namespace {

// A response repeats its request's settings.
Json describe_settings(const Job& job, const Field& body) {
  Json settings = Json::object({{"id", random_id("resp_")},
                                {"object", "response"},
                                {"created_at", std::time(nullptr)},
                                {"model", job.model->card.source.name},
                                {"error", {}},
                                {"incomplete_details", {}},
                                {"instructions", {}},
                                {"max_output_tokens", {}},
                                {"metadata", Json::object()},
                                {"parallel_tool_calls", true},
                                {"previous_response_id", {}},
                                {"store", false},
                                {"temperature", job.options.temperature},
                                {"text", Json::object({{"format", Json::object({{"type", "text"}})}})},
                                {"tool_choice", "auto"},
                                {"tools", Json::array()},
                                {"top_p", job.options.top_p == 0 ? 1 : job.options.top_p},
                                {"truncation", "disabled"},
                                {"usage", {}}});
  for (const char* name :
       {"instructions", "max_output_tokens", "metadata", "parallel_tool_calls", "reasoning", "temperature",
        "text", "tool_choice", "tools", "top_logprobs", "top_p"}) {
    if (body[name]) settings.set(name, body[name].json());
  }
  return settings;
}

Json describe_response_usage(const Usage& usage) {
  return Json::object(
      {{"input_tokens", usage.prompt_tokens},
       {"input_tokens_details",
        Json::object({{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}})},
       {"output_tokens", usage.generated_tokens},
       {"output_tokens_details", Json::object({{"reasoning_tokens", usage.reasoning_tokens}})},
       {"total_tokens", usage.prompt_tokens + usage.generated_tokens}});
}

class ResponseWriter final : public BlockWriter {
 public:
  ResponseWriter(const Job& job, const Field& body)
      : BlockWriter(/*shows_reasoning=*/true),
        model_(job.language()),
        settings_(describe_settings(job, body)) {}

  std::string begin(const Usage&) override {
    const Json fields = Json::object({{"response", snapshot("in_progress")}});
    send("response.created", fields);
    send("response.in_progress", fields);
    return take_events();
  }

  std::string end(const Usage& usage) override {
    send(ending().is_cut() ? "response.incomplete" : "response.completed",
         Json::object({{"response", describe(usage)}}));
    return take_events();
  }

  // Clients look for the error's members in the event itself, or under "error".
  std::string fail(const std::string& error) override {
    const Json details = Json::parse(error)["error"];
    Json fields = details;
    fields.set("error", details);
    send("error", fields);

    Json response = snapshot("failed");
    response.set("error", Json::object({{"code", "server_error"}, {"message", details["message"]}}));
    send("response.failed", Json::object({{"response", response}}));
    return take_events();
  }

 private:
  Json describe(const Usage& usage) const override {
    Json response = snapshot(ending().is_cut() ? "incomplete" : "completed");
    if (ending().is_cut())
      response.set("incomplete_details", Json::object({{"reason", "max_output_tokens"}}));
    response.set("usage", describe_response_usage(usage));
    return response;
  }

  void open() override {
    const Block& block = blocks().back();
    send_item("response.output_item.added", describe_item("in_progress", Json::array()));
    if (block.kind != Block::kCall)
      send_about_item("response.content_part.added", Json::object({{"part", describe_part(block)}}));
  }

  void extend(const Block& delta) override { send_text(delta, ".delta", "delta"); }

  void close() override {
    const Block& block = blocks().back();
    send_text(block, ".done", block.kind == Block::kCall ? "arguments" : "text");
    Json content = Json::array();
    if (block.kind != Block::kCall) {
      content.append(describe_part(block));
      send_about_item("response.content_part.done", Json::object({{"part", describe_part(block)}}));
    }
    // A call is always whole.
    const bool is_cut = ending().is_cut() && block.kind != Block::kCall;
    const Json item = describe_item(is_cut ? "incomplete" : "completed", content);
    send_item("response.output_item.done", item);
    items_.append(item);
  }

  Json snapshot(const char* status) const {
    Json response = settings_;
    response.set("status", status);
    response.set("output", items_);
    return response;
  }

  std::string item_id() const {
    constexpr const char* kPrefixes[] = {"rs", "msg", "fc"};
    return fmt::format("{}_{}{}", kPrefixes[blocks().back().kind], item_seed_, blocks().size());
  }

  Json describe_part(const Block& block) const {
    if (block.kind == Block::kReasoning)
      return Json::object({{"type", "reasoning_text"}, {"text", block.text}});
    return Json::object({{"type", "output_text"},
                         {"text", block.text},
                         {"annotations", Json::array()},
                         {"logprobs", describe_scores(model_, block.scores)}});
  }

  Json describe_item(const char* status, const Json& content) const {
    const Block& block = blocks().back();
    Json item;
    if (block.kind == Block::kCall) {
      item = Json::object({{"type", "function_call"},
                           {"call_id", block.call.id},
                           {"name", block.call.name},
                           {"arguments", block.text}});
    } else if (block.kind == Block::kReasoning) {
      item = Json::object({{"type", "reasoning"}, {"summary", Json::array()}, {"content", content}});
    } else {
      item = Json::object({{"type", "message"}, {"role", "assistant"}, {"content", content}});
    }
    item.set("id", item_id());
    item.set("status", status);
    return item;
  }

  void send_text(const Block& block, const char* stage, const char* key) {
    constexpr const char* kEvents[] = {"response.reasoning_text", "response.output_text",
                                       "response.function_call_arguments"};
    Json fields = Json::object({{key, block.text}});
    if (block.kind == Block::kText) fields.set("logprobs", describe_scores(model_, block.scores));
    if (block.kind == Block::kCall) fields.set("name", block.call.name);
    send_about_item(std::string(kEvents[block.kind]) + stage, std::move(fields));
  }

  void send_item(const char* type, const Json& item) {
    send(type, Json::object({{"output_index", blocks().size() - 1}, {"item", item}}));
  }

  void send_about_item(const std::string& type, Json fields) {
    fields.set("item_id", item_id());
    fields.set("output_index", blocks().size() - 1);
    if (blocks().back().kind != Block::kCall) fields.set("content_index", 0);
    send(type, std::move(fields));
  }

  void send(const std::string& type, Json fields) {
    fields.set("sequence_number", sequence_number_++);
    emit(type, std::move(fields));
  }

  const LanguageModel& model_;
  Json settings_;
  std::string item_seed_ = random_id("");
  Json items_ = Json::array();  // Those that are closed.
  uint64_t sequence_number_ = 0;
};

}  // namespace

std::unique_ptr<Writer> make_response_writer(const Job& job, const Field& body) {
  return std::make_unique<ResponseWriter>(job, body);
}

}  // namespace doppio::serve
