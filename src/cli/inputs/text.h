// Reading, writing and splitting text.
#pragma once

#include <doppio/doppio.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace doppio::cli {

// Both throw an error that names the file and the cause. A text is UTF-8, and loses its byte order mark.
std::string read_text(const std::string& path);
void write_text(const std::string& path, std::string_view text);

// In any case.
bool has_extension(std::string_view path, std::initializer_list<std::string_view> extensions);

// At most `count` bytes.
std::string read_start(const std::string& path, size_t count);

// A text that a person saved, or standard input for "-".
std::string read_document(const std::string& path);
std::string without_byte_order_mark(const std::string& text);

// The parts between separators. Empty text has none, and a final separator does not start another.
std::vector<std::string> split(std::string_view text, char separator);

// `text` with a backslash before each of `characters`.
std::string escape(std::string_view text, std::string_view characters);

// Its errors name the file that the text is from.
Tokens encode_document(const LanguageModel& model, const std::string& text, const std::string& path);

}  // namespace doppio::cli
