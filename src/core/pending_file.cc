#include "core/pending_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "core/error.h"

namespace doppio {
namespace {

[[noreturn]] void fail_to_write(const std::string& path) {
  fail(Fault::kIo, "cannot write {}: {}", path, std::generic_category().message(errno));
}

void write_all(int descriptor, Bytes bytes, const std::string& path) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_to_write(path);
    bytes = bytes.subspan(static_cast<size_t>(written));
  }
}

bool is_special(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

}  // namespace

PendingFile::PendingFile(std::string path) : path_(std::move(path)) {
  constexpr mode_t kMode = 0666;
  if (is_special(path_)) fail(Fault::kIo, "cannot write {}: it is not a regular file", path_);
  static std::atomic<unsigned> serial{0};
  temporary_ = text("{}.{}-{}.part", path_, getpid(), serial++);

  const std::string folder = path_.substr(0, path_.rfind('/') + 1) + ".";
  descriptor_ = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kMode);
  if (descriptor_ >= 0 && access(proc_path().c_str(), F_OK) == 0) return;

  if (descriptor_ >= 0) close(descriptor_);
  descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kMode);
  if (descriptor_ < 0) fail_to_write(path_);
  has_temporary_name_ = true;
}

PendingFile::~PendingFile() {
  close(descriptor_);
  if (has_temporary_name_) unlink(temporary_.c_str());
}

std::string PendingFile::proc_path() const { return text("/proc/self/fd/{}", descriptor_); }

bool PendingFile::link_as(const std::string& name) const {
  return linkat(AT_FDCWD, proc_path().c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void PendingFile::append(Bytes bytes) { write_all(descriptor_, bytes, path_); }

void PendingFile::commit() {
  if (fsync(descriptor_) != 0) fail_to_write(path_);
  if (!has_temporary_name_) {
    // A link cannot replace a file; only a rename can.
    if (link_as(path_)) return;
    if (errno != EEXIST || !link_as(temporary_)) fail_to_write(path_);
    has_temporary_name_ = true;
  }
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) fail_to_write(path_);
  has_temporary_name_ = false;
}

void write_file(const std::string& path, std::initializer_list<Bytes> parts) {
  if (is_special(path)) {
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> special(std::fopen(path.c_str(), "we"),
                                                                  std::fclose);
    if (!special) fail_to_write(path);
    for (const Bytes part : parts) write_all(fileno(special.get()), part, path);
    return;
  }
  PendingFile file(path);
  for (const Bytes part : parts) file.append(part);
  file.commit();
}

}  // namespace doppio
