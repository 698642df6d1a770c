#include "tasks/voice/script.h"

#include <utility>

#include "core/error.h"
#include "formats/utf8.h"
#include "tasks/voice/clauses.h"
#include "tasks/voice/espeak.h"
#include "text/tokenizer/normalizers.h"

namespace doppio::tasks::voice {
namespace {

// Starting espeak-ng takes as long as it takes to read 500 bytes.
constexpr size_t kFirstBatchBytes = 512;
constexpr size_t kBatchBytes = 4096;

// A voice's memory grows with the square of a sentence's length, and it was trained on short ones. So after
// about half a minute of speech, a sentence ends with its clause.
constexpr size_t kLongSentenceBytes = 800;

std::string with_plain_spaces(std::string_view clause) {
  std::string result;
  while (!clause.empty()) {
    const Character character = first_character(clause);
    if (!is_space(character.code)) {
      result += clause.substr(0, character.size);
    } else if (!result.ends_with(' ')) {
      result += ' ';
    }
    clause.remove_prefix(character.size);
  }
  return result;
}

bool has_letter_or_digit(std::string_view phonemes) {
  for (; !phonemes.empty(); phonemes.remove_prefix(first_character(phonemes).size)) {
    if (is_letter_or_digit(first_character(phonemes).code)) return true;
  }
  return false;
}

}  // namespace

Script::Script(std::string_view text, std::string language) : language_(std::move(language)) {
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  expect_utf8(text, "the text");
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  text_ = tokenizers::normal_form(tokenizers::strip_spaces(text, true, true), false, true);
}

// It keeps a line ahead, to know which is the last.
const ScriptLine* Script::peek(const std::function<bool()>& cancelled) {
  while (lines_.size() < 2 && offset_ < text_.size()) read_more(cancelled);
  if (!has_spoken_) reject("the text has nothing to say");
  if (lines_.size() == 1) lines_.front().progress = 1;
  return lines_.empty() ? nullptr : &lines_.front();
}

void Script::read_more(const std::function<bool()>& cancelled) {
  std::vector<Clause> clauses;
  std::vector<std::string_view> texts;
  const size_t end = std::min(text_.size(), offset_ + (offset_ == 0 ? kFirstBatchBytes : kBatchBytes));
  for (size_t start = offset_; start < end; start += texts.back().size()) {
    clauses.push_back(first_clause(std::string_view(text_).substr(start)));
    texts.push_back(clauses.back().text);
  }
  const std::vector<std::string> phonemes =
      language_.empty() ? std::vector<std::string>() : phonemize(language_, texts, cancelled);

  for (size_t index = 0; index < clauses.size(); ++index) {
    const Clause& clause = clauses[index];
    offset_ += clause.text.size();
    open_.text += clause.text;
    open_.phonemes +=
        language_.empty() ? with_plain_spaces(clause.text) : phonemes[index] + std::string(clause.mark);
    if (!clause.ends_sentence && open_.phonemes.size() < kLongSentenceBytes && offset_ < text_.size())
      continue;

    ScriptLine line = std::exchange(open_, {});
    if (!has_letter_or_digit(line.phonemes)) continue;
    line.text = tokenizers::strip_spaces(line.text, true, true);
    if (language_.empty()) line.phonemes = tokenizers::strip_spaces(line.phonemes, true, true);
    line.progress = static_cast<double>(offset_) / static_cast<double>(text_.size());
    lines_.push_back(std::move(line));
    has_spoken_ = true;
  }
}

}  // namespace doppio::tasks::voice
