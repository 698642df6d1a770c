// Catching signals, so that the work in hand can stop cleanly.
#pragma once

#include <csignal>
#include <initializer_list>
#include <utility>
#include <vector>

namespace doppio::cli {

// While one lives, its signals are noted instead of ending the program. Ignored ones stay ignored.
class Interruption {
 public:
  explicit Interruption(std::initializer_list<int> signals = {SIGINT, SIGTERM, SIGHUP}) {
    caught = 0;
    for (const int number : signals) {
      previous_.emplace_back(number, std::signal(number, [](int which) { caught = which; }));
      if (previous_.back().second == SIG_IGN) std::signal(number, SIG_IGN);
    }
  }
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;

  ~Interruption() {
    for (const auto& [number, handler] : previous_) std::signal(number, handler);
  }

  static bool has_happened() { return caught != 0; }

  // Lets a signal that was caught end the program after all.
  static void deliver() {
    if (caught == 0) return;
    std::signal(caught, SIG_DFL);
    std::raise(caught);
  }

 private:
  static inline volatile std::sig_atomic_t caught = 0;

  std::vector<std::pair<int, void (*)(int)>> previous_;
};

}  // namespace doppio::cli
