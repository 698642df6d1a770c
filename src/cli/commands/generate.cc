// doppio generate and doppio chat

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <iostream>

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/language_flags.h"
#include "cli/inputs/text.h"
#include "cli/interruption.h"
#include "cli/output/display.h"
#include "cli/usage_error.h"

namespace doppio::cli {
namespace {

constexpr const char* kFinishNames[] = {"interrupted", "end", "stop", "max_tokens", "context"};

struct ChatOptions {
  LanguageOptions model;
  GenerationOptions generation;
  std::vector<Message> opening;  // The system message, if there is one.
  bool json;
};

ChatOptions read_chat_flags() {
  ChatOptions options = {language_options_from_flags(), generation_options_from_flags(), {}, FLAGS_json};
  if (!FLAGS_system.empty()) options.opening.push_back({"system", FLAGS_system});
  return options;
}

void flush() {
  if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "standard output");
}

// Prints the text as it comes, or one object at its end.
std::string write_completion(const LanguageModel& model, const Tokens& prompt, const ChatOptions& options,
                             const RunOptions& run = {}) {
  Generation generation = model.generate(prompt, options.generation);
  std::string text;
  Tokens tokens;
  try {
    while (generation.next(run)) {
      text += generation.text();
      tokens.push_back(generation.token());
      if (!options.json) print_generated(generation.text());
      flush();
    }
  } catch (const Error& error) {
    if (error.status() != DOPPIO_ERROR_CANCELLED) throw;
  }

  if (options.json) {
    print_json(Json::object({{"text", text},
                             {"tokens", tokens},
                             {"prompt_tokens", prompt},
                             {"reused_tokens", generation.reused_tokens()},
                             {"finish", kFinishNames[generation.finish()]}}));
  } else if (!text.ends_with('\n')) {
    display("\n");
  }
  flush();
  if (generation.finish() == DOPPIO_FINISH_CONTEXT_FULL) {
    display(stderr, "doppio: note: the text is cut short: the context of {} tokens is full\n",
            model.info().context);
  }
  return text;
}

// Ctrl-C stops the reply instead of the program.
std::string write_stoppable_completion(const LanguageModel& model, const Tokens& prompt,
                                       const ChatOptions& options) {
  const Interruption interruption({SIGINT});
  return write_completion(model, prompt, options, {.cancelled = Interruption::has_happened});
}

// The next line that is not blank.
bool read_message(std::string& line, bool is_interactive) {
  do {
    if (is_interactive) display(stderr, "> ");
    if (!std::getline(std::cin, line)) return false;
    line = without_byte_order_mark(line);
    if (line.ends_with('\r')) line.pop_back();
  } while (line.find_first_not_of(" \t") == std::string::npos);
  return true;
}

}  // namespace

int generate(Operands operands) {
  if (was_given("prompt") == was_given("prompt-file"))
    throw UsageError("generate needs --prompt or --prompt-file");
  if (FLAGS_raw) refuse_flags({"system"}, "--raw");
  ChatOptions options = read_chat_flags();
  const std::string prompt = was_given("prompt") ? FLAGS_prompt : read_document(FLAGS_prompt_file);
  const LanguageModel model = LanguageModel::load(operands[0], options.model);

  std::vector<Message> messages = options.opening;
  options.generation.is_reply = !messages.empty() || (!FLAGS_raw && model.info().has_chat_template != 0);
  messages.push_back({"user", prompt});
  write_completion(model, options.generation.is_reply ? model.encode_chat(messages) : model.encode(prompt),
                   options);
  return kExitDone;
}

int chat(Operands operands) {
  ChatOptions options = read_chat_flags();
  options.generation.is_reply = true;
  const LanguageModel model = LanguageModel::load(operands[0], options.model);
  if (model.info().has_chat_template == 0) {
    throw std::runtime_error(operands[0] +
                             ": it has no chat template; `doppio generate` can continue a text with it");
  }

  const bool is_interactive = isatty(STDIN_FILENO) != 0;
  std::vector<Message> messages = options.opening;
  for (std::string line; read_message(line, is_interactive); ++options.generation.seed) {
    messages.push_back({"user", line});
    try {
      const Tokens prompt = model.encode_chat(messages);
      messages.push_back({"assistant", is_interactive ? write_stoppable_completion(model, prompt, options)
                                                      : write_completion(model, prompt, options)});
    } catch (const Error& error) {
      // Someone at a terminal keeps the conversation, and can try a shorter message.
      if (!is_interactive) throw;
      print_error(error.what());
      messages.pop_back();
    }
  }
  return kExitDone;
}

}  // namespace doppio::cli
