// A bar on standard error. It is drawn only on a terminal, and wiped when it is done.
#pragma once

namespace doppio::cli {

class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { wipe(); }

  void show(double fraction);
  void wipe();

 private:
  int percent_ = -1;
};

}  // namespace doppio::cli
