// A WAV file that is written as its sound is made.
#pragma once

#include <cstdio>
#include <doppio/doppio.hpp>

#include "core/pending_file.h"

namespace doppio::cli {

// A file appears whole or not at all. A pipe, or standard output for "-", gets each piece at once, after a
// header that gives no length.
class WavStream {
 public:
  explicit WavStream(std::string path);

  // `sound` is [channels,samples]. Every piece has the same channels and rate.
  void append(const Tensor& sound, uint32_t sample_rate);
  void finish();

  int64_t length() const { return length_; }

 private:
  void write(const std::string& bytes);

  std::string path_;
  std::optional<PendingFile> file_;
  std::shared_ptr<std::FILE> pipe_;
  std::string header_;  // For what has been written.
  int64_t length_ = 0;
};

}  // namespace doppio::cli
