// A bar on standard error. It is drawn only on a terminal, and wiped when it is done.
#pragma once

#include <chrono>
#include <string>

namespace doppio::cli {

class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { wipe(); }

  // A new note alone is drawn only a few times a second.
  void show(double fraction, const std::string& note = {});
  void wipe();

 private:
  int percent_ = -1;
  std::chrono::steady_clock::time_point drawn_ = {};
};

}  // namespace doppio::cli
