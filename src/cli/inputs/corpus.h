// A file of texts, read a part at a time.
#pragma once

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace doppio::cli {

// Each line is a text, even an empty one. In a .jsonl file it is a string, or an object with a "text".
class Corpus {
 public:
  // "-" is standard input. A regular file is read through first, so that a bad line is found before the work.
  explicit Corpus(const std::string& path);

  // Enough texts that sorting them by length leaves little padding. None after the last.
  std::vector<std::string> read_some();

  // Zero if it is not known.
  size_t count() const { return count_; }

 private:
  bool read_line(std::string& line);
  std::optional<std::string> read_text();

  std::string name_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  bool is_json_;
  size_t count_ = 0;
  size_t line_ = 0;
};

}  // namespace doppio::cli
