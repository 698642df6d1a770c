#include "cli/inputs/line_editor.h"

#include <histedit.h>

#include <clocale>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "cli/output/display.h"

namespace doppio::cli {
namespace {

constexpr int kRememberedMessages = 1000;

// Between these two, the terminal puts marks around what is pasted.
constexpr const char* kMarkPastes = "\033[?2004h";
constexpr const char* kUnmarkPastes = "\033[?2004l";
constexpr std::wstring_view kPasteEnd = L"\033[201~";

unsigned char insert_paste(EditLine* editor, wint_t /*key*/) {
  std::wstring pasted;
  for (wchar_t last = 0, next = 0; el_wgetc(editor, &next) == 1; last = next) {
    if (last != L'\r' || next != L'\n') pasted += next == L'\r' ? L'\n' : next;
    if (!pasted.ends_with(kPasteEnd)) continue;
    pasted.resize(pasted.size() - kPasteEnd.size());
    break;
  }
  el_winsertstr(editor, pasted.c_str());
  return CC_REFRESH;
}

unsigned char insert_line_break(EditLine* editor, wint_t /*key*/) {
  el_winsertstr(editor, L"\n");
  return CC_REFRESH;
}

// libedit takes its encoding from the locale, and doppio's text is UTF-8.
EditLine* open_editor() {
  std::setlocale(LC_CTYPE, "C.UTF-8");
  return el_init("doppio", stdin, stderr, stderr);
}

}  // namespace

LineEditor::LineEditor() : history_(history_init(), history_end), editor_(open_editor(), el_end) {
  if (!history_ || !editor_) throw std::bad_alloc();
  HistEvent event;
  ::history(history_.get(), &event, H_SETSIZE, kRememberedMessages);
  ::history(history_.get(), &event, H_SETUNIQUE, 1);

  EditLine* editor = editor_.get();
  el_set(editor, EL_CLIENTDATA, this);
  el_set(editor, EL_PROMPT, prompt_of);
  el_set(editor, EL_EDITOR, "emacs");
  el_set(editor, EL_SIGNAL, 1);
  el_set(editor, EL_SETTY, "-d", "-intr", nullptr);  // As a signal, Ctrl-C would be missed between two keys.
  el_wset(editor, EL_ADDFN, L"interrupt", L"Drop what was typed", interrupt);
  el_set(editor, EL_HIST, ::history, history_.get());
  el_wset(editor, EL_ADDFN, L"paste", L"Insert what is pasted", insert_paste);
  el_wset(editor, EL_ADDFN, L"line-break", L"Start another line", insert_line_break);
  const char* const bindings[][2] = {{"\\e[200~", "paste"},
                                     {"\\e^J", "line-break"},
                                     {"\\e^M", "line-break"},
                                     {"^C", "interrupt"},
                                     {"^R", "em-inc-search-prev"},
                                     {"^W", "ed-delete-prev-word"},
                                     {"\\e[3~", "ed-delete-next-char"},
                                     {"\\e[1;5C", "em-next-word"},
                                     {"\\e[1;5D", "ed-prev-word"}};
  for (const auto& [keys, action] : bindings) el_set(editor, EL_BIND, keys, action, nullptr);
  el_source(editor, nullptr);
}

LineEditor& LineEditor::owner_of(EditLine* editor) {
  LineEditor* owner = nullptr;
  el_get(editor, EL_CLIENTDATA, &owner);
  return *owner;
}

char* LineEditor::prompt_of(EditLine* editor) { return owner_of(editor).prompt_.data(); }

unsigned char LineEditor::interrupt(EditLine* editor, wint_t /*key*/) {
  owner_of(editor).was_interrupted_ = true;
  return CC_NEWLINE;
}

std::optional<std::string> LineEditor::read(std::string prompt) {
  prompt_ = std::move(prompt);
  while (true) {
    int count = 0;
    std::fputs(kMarkPastes, stderr);
    const char* line = el_gets(editor_.get(), &count);
    std::fputs(kUnmarkPastes, stderr);
    if (line != nullptr && !was_interrupted_)
      return std::string(line, std::strlen(line) - (std::string_view(line).ends_with('\n') ? 1 : 0));

    display(stderr, "\n");
    if (!std::exchange(was_interrupted_, false)) return std::nullopt;
    if (line == nullptr) std::raise(SIGINT);
  }
}

void LineEditor::remember(const std::string& message) {
  HistEvent event;
  ::history(history_.get(), &event, H_ENTER, message.c_str());
}

}  // namespace doppio::cli
