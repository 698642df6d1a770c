// /api/generate.
#include <algorithm>

#include "serve/ollama/options.h"
#include "serve/ollama/turns.h"
#include "serve/tasks/texts.h"

namespace doppio::serve {
namespace {

constexpr Member kGenerateParameters[] = {{"context"}, {"images"}, {"prompt"},
                                          {"raw"},     {"suffix"}, {"system"}};

// A client sends `context` back to go on with a conversation. Ollama's is tokens; this one is the turns, so
// that the template applies to them as in a chat. Each is a number for its role, and then its text's bytes.
constexpr uint64_t kFirstRole = 256;
constexpr std::string_view kContextRoles[] = {"system", "user", "assistant"};

void append_bytes(std::vector<uint64_t>& context, const std::string& text) {
  for (const char byte : text) context.push_back(static_cast<unsigned char>(byte));
}

// It ends where the reply starts.
std::vector<uint64_t> encode_context(const Conversation& conversation) {
  std::vector<uint64_t> context;
  for (const Turn& turn : conversation) {
    context.push_back(kFirstRole + (std::ranges::find(kContextRoles, turn.role) - kContextRoles));
    append_bytes(context, std::get<std::string>(turn.parts.back()));
  }
  context.push_back(kFirstRole + std::size(kContextRoles) - 1);
  return context;
}

void read_context(const Field& field, bool keeps_system, Chat& chat) {
  if (field.is_unset()) return;
  const std::vector<uint64_t> context = field.flatten<uint64_t>();
  for (size_t index = 0; index < context.size();) {
    const uint64_t role = context[index++] - kFirstRole;
    if (role >= std::size(kContextRoles) || chat.conversation().size() >= kMostMessages)
      field.refuse("must be one that this server gave");
    std::string text;
    for (; index < context.size() && context[index] < kFirstRole; ++index)
      text += static_cast<char>(context[index]);
    if (role == 0 && !keeps_system) continue;
    chat.begin_turn(std::string(kContextRoles[role]));
    chat.add_text(text);
  }
}

class GenerateWriter final : public LineWriter {
 public:
  using LineWriter::LineWriter;

  void give_context(std::vector<uint64_t> context) { context_ = std::move(context); }

 private:
  void put_reply(const Reply& reply, Json& line) override {
    line.set("response", reply.text);
    if (!reply.reasoning.empty()) line.set("thinking", reply.reasoning);
    if (!context_.empty()) append_bytes(context_, reply.text);
  }

  void put_end(Json& line) override {
    if (!context_.empty()) line.set("context", Json::numbers(context_.data(), context_.size()));
  }

  std::vector<uint64_t> context_;
};

void read_plain_prompt(const Call& call, const Field& body, Job& job) {
  for (const char* name : {"system", "context", "images"}) {
    if (!body[name].is_unset()) body[name].refuse("needs a chat template, and neither raw nor suffix");
  }
  job.inputs.push_back({read_prompt(call, job.language(), body["prompt"], body["suffix"])});
}

void read_generate_prompt(const Call& call, const Field& body, Job& job, GenerateWriter& writer) {
  if (body["raw"].boolean(false) || !body["suffix"].is_unset() || !job.model->card.can(kChats))
    return read_plain_prompt(call, body, job);

  Chat chat(call, job);
  const Field system = body["system"];
  if (!system.is_unset()) {
    chat.begin_turn("system");
    chat.add_text(system.string());
  }
  read_context(body["context"], system.is_unset(), chat);
  chat.begin_turn("user");
  read_images_and_text(body["images"], body["prompt"], chat);
  read_think(body["think"], chat);
  writer.give_context(encode_context(chat.conversation()));
  chat.finish(body["prompt"]);
}

}  // namespace

Response generate_as_ollama(const Call& call) {
  Field body = Field::parse(call.request.read_body());
  body.expect_only(kTurnParameters, kGenerateParameters);
  auto writer = std::make_unique<GenerateWriter>(body);
  if (body["prompt"].is_unset() && body["suffix"].is_unset() && body["images"].is_unset())
    return writer->load_or_unload(call, body);

  Job job = start_ollama_job(call, body);
  writer->attach(job);
  read_generate_prompt(call, std::exchange(body, {}), job, *writer);
  job.writer = std::move(writer);
  return run_job(call, std::move(job));
}

}  // namespace doppio::serve
