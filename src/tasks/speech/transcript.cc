#include "tasks/speech/transcript.h"

#include <cmath>

#include "core/error.h"
#include "formats/printable.h"

namespace doppio::tasks::speech {
namespace {

std::string clock_time(double seconds, char point) {
  const int64_t milliseconds = std::llround(seconds * 1000);
  const int64_t whole = milliseconds / 1000;
  return text("{:02}:{:02}:{:02}{}{:03}", whole / 3600, whole / 60 % 60, whole % 60, point,
              milliseconds % 1000);
}

std::string replace_all(std::string line, std::string_view old, std::string_view replacement) {
  for (size_t found = 0; (found = line.find(old, found)) != std::string::npos; found += replacement.size())
    line.replace(found, old.size(), replacement);
  return line;
}

std::string escape_vtt(const std::string& line) {
  return replace_all(replace_all(replace_all(line, "&", "&amp;"), "<", "&lt;"), ">", "&gt;");
}

// SRT has no escapes. A word joiner, which is invisible, keeps a player from seeing a tag or a cue's times.
std::string escape_srt(const std::string& line) {
  return replace_all(
      replace_all(replace_all(replace_all(line, "<", "<\u2060"), "{", "{\u2060"), "\\", "\\\u2060"), "-->",
      "--\u2060>");
}

}  // namespace

std::string Transcript::write(Format format) const {
  const char point = format == Format::kSrt ? ',' : '.';
  std::string result = format == Format::kVtt ? "WEBVTT\n\n" : "";
  int64_t number = 0;
  for (const Segment& segment : segments) {
    const std::string line = as_line(segment.text);
    const std::string times =
        text("{} --> {}", clock_time(segment.start, point), clock_time(segment.end, point));
    if (line.empty()) continue;
    if (format == Format::kText) result += line + '\n';
    if (format == Format::kSrt) result += text("{}\n{}\n{}\n\n", ++number, times, escape_srt(line));
    if (format == Format::kVtt) result += text("{}\n{}\n\n", times, escape_vtt(line));
  }
  return result;
}

}  // namespace doppio::tasks::speech
