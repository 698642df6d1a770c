#include "llm/text_stream.h"

#include "core/error.h"
#include "formats/utf8.h"

namespace doppio::llm {

TextStream::TextStream(std::vector<std::string> stops, bool trims_space)
    : stops_(std::move(stops)), trims_space_(trims_space) {
  for (const std::string& stop : stops_) {
    if (stop.empty()) reject("a stop string is empty");
    expect_utf8(stop, "a stop string");
  }
}

// The longest end of the held bytes that a stop string starts with.
size_t TextStream::undecided_length() const {
  size_t longest = 0;
  for (const std::string_view stop : stops_) {
    for (size_t length = std::min(stop.size(), held_.size()); length > longest; --length) {
      if (held_.ends_with(stop.substr(0, length))) longest = length;
    }
  }
  return longest;
}

std::string TextStream::add(std::string_view bytes, bool is_last) {
  if (trims_space_ && !bytes.empty()) {
    trims_space_ = false;
    if (bytes.front() == ' ') bytes.remove_prefix(1);
  }
  held_ += bytes;

  size_t ready = std::string::npos;
  for (const std::string& stop : stops_) ready = std::min(ready, held_.find(stop));
  has_stopped_ = ready != std::string::npos;
  if (!has_stopped_ && !is_last) {
    ready = complete_prefix(std::string_view(held_).substr(0, held_.size() - undecided_length()));
  }
  std::string text = replace_invalid(std::string_view(held_).substr(0, ready));
  held_.erase(0, ready);
  return text;
}

}  // namespace doppio::llm
