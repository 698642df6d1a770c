// A text as the sentences that a voice reads. They are turned into phonemes a few at a time, so that the
// first is ready soon, however long the text is.
#pragma once

#include <deque>
#include <functional>
#include <string>

namespace doppio::tasks::voice {

struct ScriptLine {
  std::string text;
  std::string phonemes;
  double progress = 0;  // The share of the text that ends with it; 1 only for the last.
};

class Script {
 public:
  // `language` is as VoiceConfig has it.
  Script(std::string_view text, std::string language);

  // Null after the last. Fails if there is none at all. If it fails, it has not moved.
  const ScriptLine* peek(const std::function<bool()>& cancelled);
  void pop() { lines_.pop_front(); }

 private:
  void read_more(const std::function<bool()>& cancelled);

  std::string text_;
  std::string language_;
  size_t offset_ = 0;
  bool has_spoken_ = false;
  ScriptLine open_;  // A sentence that has not ended yet.
  std::deque<ScriptLine> lines_;
};

}  // namespace doppio::tasks::voice
