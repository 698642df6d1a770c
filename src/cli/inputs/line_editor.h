// Editing a line at a terminal, with libedit.
#pragma once

#include <cwchar>
#include <memory>
#include <optional>
#include <string>

struct editline;
struct history;

namespace doppio::cli {

// It reads standard input and draws on standard error, which must both be terminals.
class LineEditor {
 public:
  LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;

  // Nothing at the end of the input. What is pasted, or typed with Alt-Enter, may have several lines. Ctrl-C
  // drops what was typed or, if that is nothing, ends the program.
  std::optional<std::string> read(std::string prompt);

  // The history lasts as long as the editor, so that no conversation is left on the disk.
  void remember(const std::string& message);

 private:
  static LineEditor& owner_of(editline* editor);
  static char* prompt_of(editline* editor);
  static unsigned char interrupt(editline* editor, wint_t key);

  std::string prompt_;
  bool was_interrupted_ = false;
  std::unique_ptr<history, void (*)(history*)> history_;
  std::unique_ptr<editline, void (*)(editline*)> editor_;
};

}  // namespace doppio::cli
