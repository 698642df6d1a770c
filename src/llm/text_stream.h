// Turns generated tokens' bytes into text that can be shown at once.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace doppio::llm {

// It holds back an incomplete character, and whatever may yet become a stop string.
class TextStream {
 public:
  // With `trims_space`, one space at the very start is dropped.
  TextStream(std::vector<std::string> stops, bool trims_space);

  // Returns valid UTF-8. It ends before a stop string; after that, nothing more may be added.
  std::string add(std::string_view bytes, bool is_last);

  bool has_stopped() const { return has_stopped_; }

 private:
  size_t undecided_length() const;

  std::vector<std::string> stops_;
  bool trims_space_;
  bool has_stopped_ = false;
  std::string held_;
};

}  // namespace doppio::llm
