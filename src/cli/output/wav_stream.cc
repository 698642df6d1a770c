#include "cli/output/wav_stream.h"

#include <unistd.h>

#include <filesystem>

#include "cli/usage_error.h"
#include "core/file_ledger.h"
#include "formats/wav_writer.h"

namespace doppio::cli {
namespace {

[[noreturn]] void fail_to_stream(const std::string& path) {
  throw std::system_error(errno, std::generic_category(), "cannot write " + path);
}

}  // namespace

WavStream::WavStream(std::string path) : path_(std::move(path)) {
  std::error_code failure;
  if (path_ == "-") {
    path_ = "to standard output";
    pipe_.reset(stdout, [](std::FILE*) {});
  } else if (std::filesystem::is_other(path_, failure)) {
    std::FILE* opened = std::fopen(path_.c_str(), "we");
    if (opened == nullptr) fail_to_stream(path_);
    pipe_.reset(opened, [](std::FILE* old) { std::fclose(old); });
  } else {
    FileLedger::claim_output(path_);
    file_.emplace(path_);
  }
  if (pipe_ && isatty(fileno(pipe_.get())) != 0)
    throw UsageError("sound cannot go to a terminal; pipe it to a player, or name a file");
}

void WavStream::write(const std::string& bytes) {
  if (file_) return file_->append(bytes_of(bytes));
  if (std::fwrite(bytes.data(), 1, bytes.size(), pipe_.get()) != bytes.size() ||
      std::fflush(pipe_.get()) != 0)
    fail_to_stream(path_);
}

void WavStream::append(const Tensor& sound, uint32_t sample_rate) {
  const bool is_first = header_.empty();
  const int64_t channels = sound.shape()[0];
  length_ += sound.shape()[1];
  header_ = wav_header(channels, sample_rate, file_ ? std::optional(length_) : std::nullopt);
  if (is_first) write(header_);
  write(to_pcm16({sound.data<float>(), static_cast<size_t>(sound.size())}, channels));
}

void WavStream::finish() {
  if (!file_) return;
  file_->overwrite_start(bytes_of(header_));
  file_->commit();
}

}  // namespace doppio::cli
