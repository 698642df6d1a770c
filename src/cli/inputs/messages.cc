#include "cli/inputs/messages.h"

#include <unistd.h>

#include <iostream>

#include "cli/inputs/text.h"
#include "cli/output/display.h"

namespace doppio::cli {

MessageReader::MessageReader() : is_interactive_(isatty(STDIN_FILENO) != 0) {
#if DOPPIO_USE_LIBEDIT
  if (is_interactive_ && isatty(STDERR_FILENO) != 0) editor_.emplace();
#endif
}

std::optional<std::string> MessageReader::read_line(const std::string& prompt) {
#if DOPPIO_USE_LIBEDIT
  if (editor_) return editor_->read(printable(prompt));
#endif
  if (is_interactive_) display(stderr, "{}", prompt);
  std::string line;
  if (!std::getline(std::cin, line)) return std::nullopt;
  if (line.ends_with('\r')) line.pop_back();
  return without_byte_order_mark(line);
}

std::optional<std::string> MessageReader::read_lines(const std::string& prompt) {
  constexpr std::string_view kFence = R"(""")";
  std::optional<std::string> message = read_line(prompt);
  if (!message || !is_interactive_) return message;

  const bool is_fenced = message->starts_with(kFence);
  if (is_fenced) message->erase(0, kFence.size());
  while (is_fenced ? !message->ends_with(kFence) : message->ends_with('\\')) {
    const std::optional<std::string> line = read_line("... ");
    if (!line) return std::nullopt;
    if (!is_fenced) message->pop_back();
    *message += '\n' + *line;
  }
  if (!is_fenced) return message;
  message->resize(message->size() - kFence.size());
  if (message->starts_with('\n')) message->erase(0, 1);
  if (message->ends_with('\n')) message->pop_back();
  return message;
}

std::optional<std::string> MessageReader::read(const std::string& prompt) {
  std::optional<std::string> message;
  do {
    message = read_lines(prompt);
  } while (message && message->find_first_not_of(" \t\n") == std::string::npos);
#if DOPPIO_USE_LIBEDIT
  if (message && editor_) editor_->remember(*message);
#endif
  return message;
}

}  // namespace doppio::cli
