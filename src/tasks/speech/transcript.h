// What was said, and when.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace doppio::tasks::speech {

struct Segment {
  double start;  // In seconds.
  double end;
  std::string text;             // As the model wrote it, which in most languages starts with a space.
  std::vector<int32_t> tokens;  // Of the text.
};

struct Transcript {
  // The numbers are doppio_transcript_format's.
  enum class Format { kText, kSrt, kVtt };

  // Each segment's text is one line.
  std::string write(Format format) const;

  std::vector<Segment> segments = {};
  std::string language = {};  // Its code, if it is known.
  double seconds = 0;
};

}  // namespace doppio::tasks::speech
