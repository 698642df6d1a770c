// The user's side of a conversation, from standard input.
#pragma once

#include <optional>
#include <string>

#include "cli/inputs/line_editor.h"

namespace doppio::cli {

// From a pipe or a file, each line is a message. At a terminal one may have several: a line that ends with a
// backslash goes on, and so does one that starts with three quotation marks, until a line ends with three.
class MessageReader {
 public:
  MessageReader();

  bool is_interactive() const { return is_interactive_; }

  // The next that is not blank.
  std::optional<std::string> read(const std::string& prompt);

 private:
  std::optional<std::string> read_line(const std::string& prompt);
  std::optional<std::string> read_lines(const std::string& prompt);

  bool is_interactive_;
#if DOPPIO_USE_LIBEDIT
  std::optional<LineEditor> editor_;
#endif
};

}  // namespace doppio::cli
