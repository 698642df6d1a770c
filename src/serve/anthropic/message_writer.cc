#include "serve/anthropic/message_writer.h"

#include "formats/base64.h"
#include "serve/tasks/blocks.h"

namespace doppio::serve {
namespace {

const char* stop_reason(const Reply& ending) {
  if (ending.finish == DOPPIO_FINISH_MAX_TOKENS) return "max_tokens";
  if (ending.finish == DOPPIO_FINISH_CONTEXT_FULL) return "model_context_window_exceeded";
  if (ending.calls_so_far > 0) return "tool_use";
  return ending.finish == DOPPIO_FINISH_STOP_STRING ? "stop_sequence" : "end_turn";
}

// The input's three counts add up to the prompt.
Json describe_message_usage(const Usage& usage) {
  return Json::object(
      {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
       {"cache_creation_input_tokens", 0},
       {"cache_read_input_tokens", usage.cached_tokens},
       {"output_tokens", usage.generated_tokens},
       {"output_tokens_details", Json::object({{"thinking_tokens", usage.reasoning_tokens}})}});
}

class MessageWriter final : public BlockWriter {
 public:
  MessageWriter(const Job& job, Thinking thinking)
      : BlockWriter(thinking != Thinking::kHidden),
        model_(job.model->card.source.name),
        is_shown_(thinking == Thinking::kShown) {}

  std::string begin(const Usage& usage) override {
    return send("message_start", Json::object({{"message", describe(usage)}}));
  }
  std::string keep_alive() override { return send("ping", Json::object()); }
  std::string fail(const std::string& error) override { return "event: error\n" + event(error); }

  std::string end(const Usage& usage) override {
    emit("message_delta",
         Json::object({{"delta", describe_stop()}, {"usage", describe_message_usage(usage)}}));
    return send("message_stop", Json::object());
  }

 private:
  Json describe(const Usage& usage) const override {
    Json content = Json::array();
    for (const Block& block : blocks()) content.append(describe_block(block));
    Json message = describe_stop();
    message.set("id", id_);
    message.set("type", "message");
    message.set("role", "assistant");
    message.set("model", model_);
    message.set("content", std::move(content));
    message.set("usage", describe_message_usage(usage));
    return message;
  }

  void open() override {
    emit("content_block_start",
         Json::object({{"index", blocks().size() - 1}, {"content_block", describe_block(blocks().back())}}));
  }

  void extend(const Block& delta) override {
    if (delta.kind == Block::kText) emit_delta("text_delta", "text", delta.text);
    if (delta.kind == Block::kCall) emit_delta("input_json_delta", "partial_json", delta.text);
    if (delta.kind == Block::kReasoning && is_shown_) emit_delta("thinking_delta", "thinking", delta.text);
  }

  void close() override {
    const Block& block = blocks().back();
    if (block.kind == Block::kReasoning) emit_delta("signature_delta", "signature", sign(block));
    emit("content_block_stop", Json::object({{"index", blocks().size() - 1}}));
  }

  Json describe_stop() const {
    const bool has_ended = ending().finish != DOPPIO_FINISH_NOT;
    const std::string_view reason = stop_reason(ending());
    return Json::object({{"stop_reason", has_ended ? Json(reason) : Json()},
                         {"stop_sequence", reason == "stop_sequence" ? Json(ending().stop) : Json()}});
  }

  // One that has just been opened has no text.
  Json describe_block(const Block& block) const {
    if (block.kind == Block::kText) return Json::object({{"type", "text"}, {"text", block.text}});
    if (block.kind == Block::kReasoning)
      return Json::object(
          {{"type", "thinking"}, {"thinking", is_shown_ ? block.text : ""}, {"signature", sign(block)}});
    return Json::object({{"type", "tool_use"},
                         {"id", block.call.id},
                         {"name", block.call.name},
                         {"input", block.text.empty() ? Json::object() : Json::parse(block.text)}});
  }

  // Some clients drop thinking that has no signature.
  std::string sign(const Block& block) const {
    return block.text.empty() ? "" : std::string(kSignatureStart) + (is_shown_ ? "" : to_base64(block.text));
  }

  void emit_delta(const char* type, const char* key, const std::string& text) {
    emit("content_block_delta", Json::object({{"index", blocks().size() - 1},
                                              {"delta", Json::object({{"type", type}, {key, text}})}}));
  }

  std::string send(const char* type, Json fields) {
    emit(type, std::move(fields));
    return take_events();
  }

  std::string id_ = random_id("msg_");
  std::string model_;
  bool is_shown_;
};

}  // namespace

std::unique_ptr<Writer> make_message_writer(const Job& job, Thinking thinking) {
  return std::make_unique<MessageWriter>(job, thinking);
}

}  // namespace doppio::serve
