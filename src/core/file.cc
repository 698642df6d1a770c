#include "core/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "core/error.h"

namespace doppio {
namespace {

[[noreturn]] void fail_with_errno(const char* action) {
  fail(Fault::kIo, "cannot {}: {}", action, std::generic_category().message(errno));
}

class Descriptor {
 public:
  Descriptor(const std::string& path, int flags) : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    if (number_ < 0) fail_with_errno((flags & O_WRONLY) != 0 ? "write" : "open");
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  int number() const { return number_; }

  void write_all(std::initializer_list<Bytes> parts) const {
    for (Bytes part : parts) {
      while (!part.empty()) {
        const ssize_t written = write(number_, part.data(), part.size());
        if (written < 0 && errno == EINTR) continue;
        if (written < 0) fail_with_errno("write");
        part = part.subspan(static_cast<size_t>(written));
      }
    }
  }

 private:
  int number_;
};

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::open(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  struct stat status {};
  if (fstat(file.number(), &status) != 0) fail_with_errno("open");
  if (S_ISDIR(status.st_mode)) fail(Fault::kIo, "expected a file, but this is a folder");
  if (!S_ISREG(status.st_mode)) fail(Fault::kIo, "expected a regular file, but this is a pipe or a device");

  const auto size = static_cast<size_t>(status.st_size);
  void* address = nullptr;
  if (size > 0) {
    address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
    if (address == MAP_FAILED) fail_with_errno("map");
  }
  return std::shared_ptr<const MappedFile>(new MappedFile({static_cast<const std::byte*>(address), size}));
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::drop_pages(Bytes range) const {
  if (range.empty()) return;
  // The kernel maps up to a huge page around each fault, so that much around the range goes too.
  constexpr size_t kFaultAround = size_t{2} << 20;
  const auto offset = static_cast<size_t>(range.data() - bytes_.data());
  const size_t begin = offset / kFaultAround * kFaultAround;
  const size_t end = std::min(bytes_.size(), offset + range.size() + kFaultAround);
  madvise(const_cast<std::byte*>(bytes_.data()) + begin, end - begin, MADV_DONTNEED);
}

void write_file(const std::string& path, std::initializer_list<Bytes> parts) {
  struct stat status {};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    // A pipe or a device is written to, never replaced.
    Descriptor(path, O_WRONLY).write_all(parts);
    return;
  }

  static std::atomic<unsigned> serial{0};
  const std::string temporary = text("{}.{}-{}.tmp", path, getpid(), serial++);
  const Descriptor file(temporary, O_WRONLY | O_CREAT | O_EXCL);
  try {
    file.write_all(parts);
    if (fsync(file.number()) != 0) fail_with_errno("write");
    if (std::rename(temporary.c_str(), path.c_str()) != 0) fail_with_errno("write");
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
}

}  // namespace doppio
