#include "cli/output/progress_bar.h"

#include <unistd.h>

#include <cstdio>
#include <string>
#include <utility>

namespace doppio::cli {

void ProgressBar::show(double fraction, const std::string& note) {
  constexpr int kWidth = 40;
  const auto percent = static_cast<int>(100 * fraction);
  const auto now = std::chrono::steady_clock::now();
  const bool is_note_due = !note.empty() && now - drawn_ > std::chrono::milliseconds(200);
  if ((percent == percent_ && !is_note_due) || isatty(STDERR_FILENO) == 0) return;
  drawn_ = now;
  percent_ = percent;
  std::fprintf(stderr, "\r[%-*s] %3d%%", kWidth, std::string(percent * kWidth / 100, '#').c_str(), percent);
  if (!note.empty()) std::fprintf(stderr, " %s\033[K", note.c_str());
}

void ProgressBar::wipe() {
  if (std::exchange(percent_, -1) >= 0) std::fputs("\r\033[K", stderr);
}

}  // namespace doppio::cli
