#include "core/file_watch.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "core/error.h"

namespace doppio {
namespace {

// A model may have a file for each of a thousand weights, and a process often has 1024 descriptors.
constexpr int kFirstSparedDescriptor = 512;

volatile uint64_t& first_word(const GuardedMapping& mapping) {
  return *reinterpret_cast<volatile uint64_t*>(mapping.data());
}

}  // namespace

// `cp -p` can leave the size and the time as they were, but it truncates the file first, and that discards
// even the private copy of a page. So one such page is marked.
FileWatch::FileWatch(const std::string& path, int descriptor, const struct stat& status)
    : path_(std::filesystem::absolute(path)),
      status_(status),
      canary_(descriptor, sizeof mark_, true, has_changed_),
      mark_(~first_word(canary_)) {
  first_word(canary_) = mark_;
  if (descriptor < kFirstSparedDescriptor) descriptor_ = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
}

FileWatch::~FileWatch() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool FileWatch::differs() const {
  if (first_word(canary_) != mark_) return true;
  struct stat now {};
  if ((descriptor_ >= 0 ? fstat(descriptor_, &now) : stat(path_.c_str(), &now)) != 0) return false;
  return now.st_dev == status_.st_dev && now.st_ino == status_.st_ino &&
         (now.st_size != status_.st_size || now.st_mtim.tv_sec != status_.st_mtim.tv_sec ||
          now.st_mtim.tv_nsec != status_.st_mtim.tv_nsec);
}

void FileWatch::expect_unchanged() const {
  if (differs()) has_changed_ = true;
  if (has_changed_)
    fail(Fault::kIo, "{} was overwritten, or became unreadable, while it was in use; load it again", path_);
}

}  // namespace doppio
