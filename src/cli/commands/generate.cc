// doppio generate

#include <gflags/gflags.h>

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/reply_flags.h"
#include "cli/inputs/text.h"
#include "cli/output/reply.h"
#include "cli/usage_error.h"

DEFINE_string(reply_start, "", "TEXT: the model goes on from this start of its answer");
DEFINE_string(suffix, "", "TEXT: generate what belongs between the prompt and TEXT");

namespace doppio::cli {
namespace {

// Whether the flags need a conversation. A raw prompt and a suffix make none.
bool needs_conversation() {
  const std::string_view flag = was_given("reply-start") ? "reply-start" : find_conversation_flag();
  if (!flag.empty() && FLAGS_raw) refuse_flags({flag}, "--raw");
  if (!flag.empty() && was_given("suffix")) refuse_flags({flag}, "--suffix");
  return !flag.empty();
}

void answer(const LanguageModel& model, const std::string& text, ReplyRequest request) {
  Conversation messages = request.opening;
  request.ask(messages, text);
  request.prompt.continues = was_given("reply-start");
  if (request.prompt.continues) messages.push_back({"assistant", {FLAGS_reply_start}});
  const Prompt prompt = model.prepare(messages, request.prompt);
  write_reply(model, prompt.tokens(), prompt.generate(request.generation), request.is_json);
}

int generate(Operands operands) {
  if (was_given("prompt") == was_given("prompt-file"))
    throw UsageError("generate needs --prompt or --prompt-file");
  const bool is_conversation = needs_conversation();
  ReplyRequest request = reply_request_from_flags();
  request.generation = with_sampling_from_flags(request.generation);
  const std::string text = was_given("prompt") ? FLAGS_prompt : read_document(FLAGS_prompt_file);
  const LanguageModel model = LanguageModel::load(operands[0], request.model);

  if (is_conversation || (!FLAGS_raw && !was_given("suffix") && model.info().has_chat_template != 0)) {
    answer(model, text, request);
  } else {
    const Tokens tokens = was_given("suffix") ? model.encode_infill(text, FLAGS_suffix) : model.encode(text);
    write_reply(model, tokens, model.generate(tokens, request.generation), request.is_json);
  }
  return kExitDone;
}

}  // namespace

Command generate_command() {
  return {.name = "generate",
          .run = generate,
          .operands = "MODEL",
          .fewest_operands = 1,
          .most_operands = 1,
          .summary = "answer or continue a prompt with a language model",
          .description =
              "Runs a GGUF file or a Hugging Face folder, and prints the text as it comes. If the model has "
              "a chat template, the prompt is the user's message. By default it takes the likeliest tokens, "
              "and the context is the model's own, or as much of it as fits the free memory.",
          .example = "doppio generate model.gguf --prompt \"Why is the sky blue?\" --max-tokens 200",
          .flags = with_reply_flags({"prompt", "prompt-file", "raw", "suffix", "reply-start"})};
}

}  // namespace doppio::cli
