// doppio chat

#include <gflags/gflags.h>

#include "cli/commands.h"
#include "cli/commands/chat_state.h"
#include "cli/flags/flags.h"
#include "cli/flags/reply_flags.h"
#include "cli/inputs/messages.h"
#include "cli/interruption.h"
#include "cli/output/display.h"
#include "cli/output/reply.h"

DEFINE_string(state, "",
              "FILE: resume the conversation in FILE, if there is one, and save it after each reply");

namespace doppio::cli {
namespace {

// Adds the user's next message or, after calls, their results. False at the end of the input.
bool listen(MessageReader& reader, const ReplyRequest& request, Conversation& messages) {
  const std::vector<ToolCall> calls = messages.empty() ? std::vector<ToolCall>() : messages.back().calls;
  for (const ToolCall& call : calls) {
    const std::optional<std::string> result = reader.read(call.name + "> ");
    if (!result) return false;
    messages.push_back({.role = "tool", .parts = {*result}, .call_id = call.id});
  }
  if (!calls.empty()) return true;

  const std::optional<std::string> message = reader.read("> ");
  if (message) request.ask(messages, *message);
  return message.has_value();
}

// At a terminal, Ctrl-C stops the reply instead of the program.
Turn reply_to(const LanguageModel& model, const Conversation& messages, const ReplyRequest& request,
              bool is_interactive) {
  PromptOptions options = request.prompt;
  std::optional<Interruption> interruption;
  if (is_interactive) {
    interruption.emplace(std::initializer_list<int>{SIGINT});
    options.run.cancelled = Interruption::has_happened;
  }
  // Otherwise no result would ever be answered.
  if (messages.back().role == "tool" && options.tool_choice == DOPPIO_TOOLS_REQUIRED)
    options.tool_choice = DOPPIO_TOOLS_AUTO;
  const Prompt prompt = model.prepare(messages, options);
  return write_reply(model, prompt.tokens(), prompt.generate(request.generation), request.is_json,
                     options.run);
}

int chat(Operands operands) {
  ReplyRequest request = reply_request_from_flags();
  const std::string state = FLAGS_state;
  if (was_given("state")) claim_state_file(state);
  const LanguageModel model = LanguageModel::load(operands[0], request.model);
  if (model.info().has_chat_template == 0)
    throw std::runtime_error(operands[0] +
                             ": it has no chat template; `doppio generate` can continue a text with it");
  request.generation = with_sampling_from_flags(model.recommend(request.generation));

  // Images, tools or a constraint that cannot be used would make every message fail. Nothing is generated
  // here.
  Conversation messages = request.opening;
  request.ask(messages, "?");
  model.prepare(messages, request.prompt).generate(request.generation);
  if (!state.empty()) resume_chat(state, model, request);
  messages = request.opening;

  for (MessageReader reader;; ++request.generation.seed) {
    size_t kept = messages.size();
    if (!listen(reader, request, messages)) return kExitDone;
    try {
      messages.push_back(reply_to(model, messages, request, reader.is_interactive()));
      kept = messages.size();
      if (!state.empty()) save_state(state, model, messages, request.prompt);
    } catch (const Error& error) {
      // Someone at a terminal keeps the conversation, and can try a shorter message.
      if (!reader.is_interactive()) throw;
      print_error(error.what());
      messages.resize(kept);
    }
  }
}

}  // namespace

Command chat_command() {
  return {.name = "chat",
          .run = chat,
          .operands = "MODEL",
          .fewest_operands = 1,
          .most_operands = 1,
          .summary = "hold a conversation with a language model",
          .description =
              "Answers each line of standard input, with the conversation so far in mind. It samples as the "
              "model's files suggest, unless flags say otherwise. At a terminal, a backslash at a line's end "
              "goes on to another line, Ctrl-C stops a reply, and Ctrl-D ends. After a call of a tool, the "
              "next line is its result. With --json, each reply is one object. With --state, a later run "
              "goes on where this one ended, without reading the conversation again.",
          .example = "doppio chat model.gguf --temperature 0.7 --min-p 0.05",
          .flags = with_reply_flags({"state"})};
}

}  // namespace doppio::cli
