#include "core/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "core/error.h"

namespace doppio {
namespace {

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
  return std::shared_ptr<const MappedFile>(
      new MappedFile({static_cast<const std::byte*>(address), size}, nullptr));
}

std::shared_ptr<const MappedFile> MappedFile::within(std::shared_ptr<const MappedFile> whole, Bytes range) {
  return std::shared_ptr<const MappedFile>(new MappedFile(range, std::move(whole)));
}

MappedFile::~MappedFile() {
  if (!whole_ && !bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::drop_pages(Bytes range) const {
  if (whole_) return whole_->drop_pages(range);
  if (range.empty()) return;
  // The kernel maps up to a huge page around each fault, so that much around the range goes too.
  constexpr size_t kFaultAround = size_t{2} << 20;
  const auto offset = static_cast<size_t>(range.data() - bytes_.data());
  const size_t begin = offset / kFaultAround * kFaultAround;
  const size_t end = std::min(bytes_.size(), offset + range.size() + kFaultAround);
  madvise(const_cast<std::byte*>(bytes_.data()) + begin, end - begin, MADV_DONTNEED);
}

}  // namespace doppio
