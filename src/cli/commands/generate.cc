// doppio generate and doppio chat

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <doppio/media.hpp>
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
  Conversation opening;  // The system message, if there is one.
  Turn question;         // The start of the user's first message: its images.
  bool json;
};

ChatOptions read_chat_flags() {
  ChatOptions options = {
      language_options_from_flags(), generation_options_from_flags(), {}, {"user"}, FLAGS_json};
  if (!FLAGS_system.empty()) options.opening.push_back({"system", {FLAGS_system}});
  for (const std::string& path : every_value("image")) {
    options.question.parts.emplace_back(
        path.ends_with(".npy") ? load_tensor(path) : load_image(path, options.model.model.memory_limit));
  }
  return options;
}

// Adds the user's next message.
void ask(Conversation& messages, const std::string& text, const ChatOptions& options) {
  messages.push_back(messages.size() == options.opening.size() ? options.question : Turn{"user"});
  messages.back().parts.emplace_back(text);
}

void flush() {
  if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "standard output");
}

// Prints the text as it comes, or one object at its end.
std::string write_completion(const LanguageModel& model, const Tokens& prompt, Generation generation,
                             const ChatOptions& options, const RunOptions& run = {}) {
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

std::string write_reply(const LanguageModel& model, const Conversation& messages, const ChatOptions& options,
                        const RunOptions& run = {}) {
  const Prompt prompt = model.prepare(messages, {.run = run});
  return write_completion(model, prompt.tokens(), prompt.generate(options.generation), options, run);
}

// Ctrl-C stops the reply instead of the program.
std::string write_stoppable_reply(const LanguageModel& model, const Conversation& messages,
                                  const ChatOptions& options) {
  const Interruption interruption({SIGINT});
  return write_reply(model, messages, options, {.cancelled = Interruption::has_happened});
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
  if (FLAGS_raw) refuse_flags({"system", "image"}, "--raw");
  const ChatOptions options = read_chat_flags();
  const std::string prompt = was_given("prompt") ? FLAGS_prompt : read_document(FLAGS_prompt_file);
  const LanguageModel model = LanguageModel::load(operands[0], options.model);

  if (!options.opening.empty() || was_given("image") || (!FLAGS_raw && model.info().has_chat_template != 0)) {
    Conversation messages = options.opening;
    ask(messages, prompt, options);
    write_reply(model, messages, options);
  } else {
    const Tokens tokens = model.encode(prompt);
    write_completion(model, tokens, model.generate(tokens, options.generation), options);
  }
  return kExitDone;
}

int chat(Operands operands) {
  ChatOptions options = read_chat_flags();
  const LanguageModel model = LanguageModel::load(operands[0], options.model);
  if (model.info().has_chat_template == 0) {
    throw std::runtime_error(operands[0] +
                             ": it has no chat template; `doppio generate` can continue a text with it");
  }

  // Images that cannot be used would make every message fail. The model keeps their embeddings.
  if (was_given("image")) model.prepare({options.question});

  const bool is_interactive = isatty(STDIN_FILENO) != 0;
  Conversation messages = options.opening;
  for (std::string line; read_message(line, is_interactive); ++options.generation.seed) {
    ask(messages, line, options);
    try {
      const std::string reply = is_interactive ? write_stoppable_reply(model, messages, options)
                                               : write_reply(model, messages, options);
      messages.push_back({"assistant", {reply}});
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
