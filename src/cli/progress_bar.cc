#include "cli/progress_bar.h"

#include <unistd.h>

#include <cstdio>
#include <string>
#include <utility>

namespace doppio::cli {

void ProgressBar::show(double fraction) {
  constexpr int kWidth = 40;
  const auto percent = static_cast<int>(100 * fraction);
  if (percent == percent_ || isatty(STDERR_FILENO) == 0) return;
  percent_ = percent;
  std::fprintf(stderr, "\r[%-*s] %3d%%", kWidth, std::string(percent * kWidth / 100, '#').c_str(), percent);
}

void ProgressBar::wipe() {
  if (std::exchange(percent_, -1) >= 0) std::fputs("\r\033[K", stderr);
}

}  // namespace doppio::cli
