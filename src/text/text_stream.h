// Turns generated tokens' bytes into text that can be shown at once.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace doppio {

// It holds back an incomplete character, and whatever may yet become a stop string.
class TextStream {
 public:
  // With `trims_space`, one space at the very start is dropped.
  TextStream(std::vector<std::string> stops, bool trims_space);

  // A control token is not shown, but a stop string that spells it whole can match it.
  void add_control(std::string_view spelling);

  // Returns valid UTF-8. It ends before a stop string; after that, nothing more may be added.
  std::string add(std::string_view bytes, bool is_last);

  bool has_stopped() const { return !stop_.empty(); }
  const std::string& stop() const { return stop_; }  // The one that ended it.

 private:
  struct Control {
    size_t offset;  // In the held bytes.
    std::string spelling;
  };

  // Where a stop string starts in the held bytes, whole or cut short by their end.
  struct Match {
    size_t offset;
    bool is_whole;
  };

  std::optional<Match> find(std::string_view stop) const;

  std::vector<std::string> stops_;
  bool trims_space_;
  std::string stop_;
  std::string held_;
  std::vector<Control> controls_;
};

}  // namespace doppio
