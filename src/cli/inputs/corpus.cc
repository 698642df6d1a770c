#include "cli/inputs/corpus.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <cerrno>
#include <system_error>

#include "core/file_ledger.h"
#include "formats/json.h"
#include "formats/utf8.h"

namespace doppio::cli {
namespace {

constexpr size_t kTextsInPart = 8192;
constexpr size_t kBytesInPart = size_t{16} << 20;
constexpr size_t kLongestLine = size_t{64} << 20;

}  // namespace

Corpus::Corpus(const std::string& path)
    : name_(path == "-" ? "standard input" : path),
      file_(path == "-" ? stdin : std::fopen(path.c_str(), "rb"), std::fclose),
      is_json_(path.ends_with(".jsonl") || path.ends_with(".ndjson")) {
  if (!file_) throw std::system_error(errno, std::generic_category(), name_);
  FileLedger::add_input(path == "-" ? "/dev/stdin" : path);
  struct stat status {};
  if (fstat(fileno(file_.get()), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const off_t start = ftello(file_.get());
  while (read_text()) ++count_;
  if (fseeko(file_.get(), start, SEEK_SET) != 0)
    throw std::system_error(errno, std::generic_category(), name_);
  line_ = 0;
}

// A line ends as it does for Python: with LF, CRLF or CR.
bool Corpus::read_line(std::string& line) {
  int character = 0;
  while ((character = std::getc(file_.get())) != EOF && character != '\n' && character != '\r') {
    if (line.size() == kLongestLine)
      throw std::runtime_error(fmt::format("it is longer than {} MiB", kLongestLine >> 20));
    line += static_cast<char>(character);
  }
  if (character == '\r') {
    if (const int next = std::getc(file_.get()); next != '\n') std::ungetc(next, file_.get());
  }
  if (std::ferror(file_.get()) != 0) throw std::system_error(errno, std::generic_category());
  return character != EOF || !line.empty();
}

std::optional<std::string> Corpus::read_text() try {
  for (std::string line; ++line_, read_line(line); line.clear()) {
    if (line_ == 1) line = std::string(text_of_file(line));
    expect_utf8(line, "it");
    if (!is_json_) return line;
    if (line.find_first_not_of(" \t") == std::string::npos) continue;
    const Json record = Json::parse(line);
    return record.is_object() ? record.string("text") : record.as_string("the line");
  }
  return std::nullopt;
} catch (const std::runtime_error& error) {
  throw std::runtime_error(fmt::format("{}: line {}: {}", name_, line_, error.what()));
}

std::vector<std::string> Corpus::read_some() {
  std::vector<std::string> texts;
  for (size_t bytes = 0; texts.size() < kTextsInPart && bytes < kBytesInPart; bytes += texts.back().size()) {
    std::optional<std::string> text = read_text();
    if (!text) break;
    texts.push_back(std::move(*text));
  }
  return texts;
}

}  // namespace doppio::cli
