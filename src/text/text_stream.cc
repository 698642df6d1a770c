#include "text/text_stream.h"

#include <algorithm>

#include "core/error.h"
#include "formats/utf8.h"

namespace doppio {

TextStream::TextStream(std::vector<std::string> stops, bool trims_space)
    : stops_(std::move(stops)), trims_space_(trims_space) {
  for (const std::string& stop : stops_) {
    if (stop.empty()) reject("a stop string is empty");
    expect_utf8(stop, "a stop string");
  }
}

std::optional<TextStream::Match> TextStream::find(std::string_view stop) const {
  std::string seen;             // The held bytes, with the control tokens that `stop` spells.
  std::vector<size_t> offsets;  // Of each of its bytes among the held ones.
  auto control = controls_.begin();
  for (size_t offset = 0; offset <= held_.size(); ++offset) {
    for (; control != controls_.end() && control->offset == offset; ++control) {
      if (stop.find(control->spelling) != std::string_view::npos) seen += control->spelling;
    }
    seen.append(held_, offset, 1);
    offsets.resize(seen.size(), offset);
  }

  if (const size_t found = seen.find(stop); found != std::string::npos) return Match{offsets[found], true};
  for (size_t length = std::min(stop.size(), seen.size()); length > 0; --length) {
    if (seen.ends_with(stop.substr(0, length))) return Match{offsets[seen.size() - length], false};
  }
  return std::nullopt;
}

void TextStream::add_control(std::string_view spelling) {
  const auto spells_it = [&](const std::string& stop) { return stop.find(spelling) != std::string::npos; };
  if (std::ranges::any_of(stops_, spells_it)) controls_.push_back({held_.size(), std::string(spelling)});
}

std::string TextStream::add(std::string_view bytes, bool is_last) {
  if (trims_space_ && !bytes.empty()) {
    trims_space_ = false;
    if (bytes.front() == ' ') bytes.remove_prefix(1);
  }
  held_ += bytes;

  size_t stopped = std::string::npos;
  size_t undecided = held_.size();
  for (const std::string& stop : stops_) {
    const std::optional<Match> match = find(stop);
    if (!match) continue;
    if (match->is_whole && match->offset < stopped) stop_ = stop;
    size_t& earliest = match->is_whole ? stopped : undecided;
    earliest = std::min(earliest, match->offset);
  }
  const size_t ready =
      has_stopped() || is_last ? stopped : complete_prefix(std::string_view(held_).substr(0, undecided));

  std::string text = replace_invalid(std::string_view(held_).substr(0, ready));
  held_.erase(0, ready);
  std::erase_if(controls_, [&](const Control& control) { return control.offset < ready; });
  for (Control& control : controls_) control.offset -= ready;
  return text;
}

}  // namespace doppio
