#include "core/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "core/error.h"
#include "core/file_ledger.h"
#include "core/file_watch.h"
#include "core/memory.h"

namespace doppio {
namespace {

#ifdef __wasm__
constexpr size_t kMostReadBytes = SIZE_MAX;  // A mapping would be a copy too.
#else
constexpr size_t kMostReadBytes = size_t{64} << 10;
#endif

[[noreturn]] void fail_with_errno(const char* action) {
  fail(Fault::kIo, "cannot {}: {}", action, std::generic_category().message(errno));
}

class Descriptor {
 public:
  Descriptor(const std::string& path, int flags) : number_(::open(path.c_str(), flags | O_CLOEXEC)) {
    if (number_ < 0) fail_with_errno("open");
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  int number() const { return number_; }

 private:
  int number_;
};

// Returns how many bytes there were.
size_t read_up_to(const Descriptor& file, std::byte* target, size_t size) {
  size_t done = 0;
  while (done < size) {
    const ssize_t count = read(file.number(), target + done, size - done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_with_errno("read");
    done += std::max<ssize_t>(count, 0);
  }
  return done;
}

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::open(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  struct stat status {};
  if (fstat(file.number(), &status) != 0) fail_with_errno("open");
  if (S_ISDIR(status.st_mode)) fail(Fault::kIo, "expected a file, but this is a folder");
  if (!S_ISREG(status.st_mode)) fail(Fault::kIo, "expected a regular file, but this is a pipe or a device");

  FileLedger::add_input(path);

  const auto size = static_cast<size_t>(status.st_size);
  MappedFile result;
  if (size <= kMostReadBytes) {
    const std::shared_ptr<std::byte> copy = allocate_bytes(size);
    result.memory_ = copy;
    result.whole_ = {copy.get(), read_up_to(file, copy.get(), size)};
  } else {
    result.watch_ = std::make_shared<FileWatch>(path, file.number(), status);
    FileLedger::add_watch(result.watch_);
    const auto mapping =
        std::make_shared<GuardedMapping>(file.number(), size, false, result.watch_->lost_flag());
    result.memory_ = mapping;
    result.whole_ = {mapping->data(), size};
  }
  return within(result, result.whole_);
}

std::shared_ptr<const MappedFile> MappedFile::copy_of(Bytes contents) {
  const std::shared_ptr<std::byte> copy = allocate_bytes(contents.size());
  std::copy(contents.begin(), contents.end(), copy.get());
  MappedFile result;
  result.memory_ = copy;
  return within(result, result.whole_ = {copy.get(), contents.size()});
}

std::shared_ptr<const MappedFile> MappedFile::within(const MappedFile& whole, Bytes range,
                                                     std::shared_ptr<const RangeCheck> check) {
  const auto part = std::make_shared<MappedFile>(whole);
  part->bytes_ = range;
  part->check_ = std::move(check);
  return part;
}

void MappedFile::drop_pages(Bytes range) const {
  if (!watch_ || range.empty()) return;
  // The kernel maps up to a huge page around each fault, so that much around the range goes too.
  constexpr size_t kFaultAround = size_t{2} << 20;
  const auto offset = static_cast<size_t>(range.data() - whole_.data());
  const size_t begin = offset / kFaultAround * kFaultAround;
  const size_t end = std::min(whole_.size(), offset + range.size() + kFaultAround);
  madvise(const_cast<std::byte*>(whole_.data()) + begin, end - begin, MADV_DONTNEED);
}

}  // namespace doppio
