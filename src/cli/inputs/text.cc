#include "cli/inputs/text.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "core/file_ledger.h"
#include "core/pending_file.h"
#include "formats/utf8.h"

namespace doppio::cli {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

using File = std::unique_ptr<std::FILE, CloseFile>;

[[noreturn]] void fail(const std::string& path) {
  throw std::system_error(errno, std::generic_category(), path);
}

std::string read_all(std::FILE* file, const std::string& path) {
  std::string text;
  std::array<char, BUFSIZ> block{};
  while (const size_t count = std::fread(block.data(), 1, block.size(), file)) {
    text.append(block.data(), count);
  }
  if (std::ferror(file) != 0) fail(path);
  try {
    return std::string(text_of_file(text));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

}  // namespace

std::string read_text(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) fail(path);
  FileLedger::add_input(path);
  return read_all(file.get(), path);
}

bool has_extension(std::string_view path, std::initializer_list<std::string_view> extensions) {
  return std::ranges::any_of(extensions, [&](std::string_view known) {
    return path.size() > known.size() &&
           strncasecmp(&path.end()[-std::ssize(known)], known.data(), known.size()) == 0;
  });
}

std::string read_start(const std::string& path, size_t count) {
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) fail(path);
  std::string start(count, '\0');
  start.resize(std::fread(start.data(), 1, count, file.get()));
  return start;
}

void write_text(const std::string& path, std::string_view text) { write_file(path, {bytes_of(text)}); }

std::string read_document(const std::string& path) {
  if (path != "-") return read_text(path);
  FileLedger::add_input("/dev/stdin");
  return read_all(stdin, "standard input");
}

std::string without_byte_order_mark(const std::string& text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.starts_with(kMark) ? text.substr(kMark.size()) : text;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const size_t length = std::min(text.find(separator), text.size());
    parts.emplace_back(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return parts;
}

std::string escape(std::string_view text, std::string_view characters) {
  std::string result;
  for (const char character : text) {
    if (characters.find(character) != std::string_view::npos) result += '\\';
    result += character;
  }
  return result;
}

Tokens encode_document(const LanguageModel& model, const std::string& text, const std::string& path) {
  try {
    return model.encode(text);
  } catch (const Error& error) {
    throw Error(error.status(),
                fmt::format("{} (in {})", error.what(), path == "-" ? "standard input" : path));
  }
}

}  // namespace doppio::cli
